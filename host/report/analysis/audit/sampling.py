"""The order in which an audit draws windows. Any prefix of it is a stratified random sample."""

import numpy as np

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.report.analysis.audit.estimator import compute_allocation


def order_windows(cells: Ints, random_keys: Floats, offsets: Floats) -> Ints:
    """Return the indices of the windows in the order to ask about them.

    Args:
        cells: Each window's flat index into `offsets`.
        random_keys: A uniform random number for each window. A cell's windows are drawn in its order.
        offsets: ``[animals, strata]`` uniform random numbers. They make a cell's expected sample size
            proportional to its allocation, even where that is less than one window.
    """
    cell_sizes = np.bincount(cells, minlength=offsets.size)
    allocation = compute_allocation(cell_sizes.reshape(offsets.shape).astype(float)).ravel()
    by_cell = np.lexsort((random_keys, cells))
    sorted_cells = cells[by_cell]
    ranks = np.arange(len(cells)) - (cell_sizes.cumsum() - cell_sizes)[sorted_cells]
    priorities = (ranks + offsets.ravel()[sorted_cells]) / allocation[sorted_cells]
    return np.asarray(by_cell[priorities.argsort(kind="stable")])
