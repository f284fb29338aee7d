"""Plots the evidence for proposed clock offsets."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.output.palette import assign_class_colours
from ethotag.host.plots import style
from ethotag.host.plots.signals import MAX_PANEL_COUNT
from ethotag.host.study.study import Study
from ethotag.host.sync.propose import Proposal, ShiftFit

_CONFIDENT_COLOUR, _UNCERTAIN_COLOUR = "#2a7f62", "#b23a48"


def plot_sync(study: Study, proposals: Sequence[Proposal], output: str | PathLike[str]) -> None:
    """Plot each proposal's match score at every offset, and its labels over the activity at the best one.

    Args:
        study: The study that was synchronised.
        proposals: The result of `sync_study`. The first eight are drawn.
        output: A .png, .svg or .pdf path.

    Raises:
        EthotagError: If `output` has another extension or must not be replaced.
    """
    if len(proposals) > MAX_PANEL_COUNT:
        emit_warning(
            "too_many_panels", f"Only the first {MAX_PANEL_COUNT} proposals are drawn. Choose with `animal`."
        )
    drawn_proposals = proposals[:MAX_PANEL_COUNT]
    colours = assign_class_colours(
        sorted({event.label for proposal in drawn_proposals for event in proposal.link.events})
    )
    with style.open_figure(Path(output), 2.5 * len(drawn_proposals) + 0.5, study.files, "sync") as figure:
        for subfigure, proposal in zip(
            figure.subfigures(len(drawn_proposals), squeeze=False)[:, 0], drawn_proposals, strict=True
        ):
            _draw_proposal(subfigure, proposal, colours)
        style.add_legend(figure, colours)


def _draw_proposal(subfigure: SubFigure, proposal: Proposal, colours: Mapping[str, str]) -> None:
    assignment, fit = proposal.link.assignment, proposal.fit
    tag_name = ", ".join(filter(None, (assignment.animal, assignment.placement)))
    subfigure.suptitle(
        f"{tag_name}: {proposal.link.observation}"[:120], x=0.005, ha="left", fontweight="bold", fontsize=10
    )
    if fit is None:
        subfigure.text(0.5, 0.5, proposal.doubt, ha="center", color=_UNCERTAIN_COLOUR)
        return
    grid = subfigure.add_gridspec(2, 2, width_ratios=(1, 2), height_ratios=(1, 5))
    _draw_match_curve(subfigure.add_subplot(grid[:, 0]), proposal, fit)
    strip = subfigure.add_subplot(grid[0, 1])
    activity = subfigure.add_subplot(grid[1, 1], sharex=strip)
    times_s, activity_g = fit.activity
    if len(times_s) < 2:
        return
    time_range_s, dated = (times_s[0], times_s[-1]), assignment.log.recording.dated
    intervals_s = fit.alignment.get_event_intervals_s() + fit.peak.shift_s
    labels = np.array([event.label for event in fit.alignment.events], object)
    style.draw_label_strip(
        strip, {name: intervals_s[labels == name] for name in colours}, colours, time_range_s, dated
    )
    strip.set_title(f"The labels at the best offset, over {assignment.path.name[-60:]}", fontsize=9)
    activity.fill_between(style.to_axis_positions(times_s, dated), activity_g, color="#5b6b7d", linewidth=0)
    activity.set(ylabel="activity (g)", ylim=(0, None))
    style.set_time_axis(activity, time_range_s, dated)


def _draw_match_curve(axes: Axes, proposal: Proposal, fit: ShiftFit) -> None:
    peak, colour = fit.peak, _CONFIDENT_COLOUR if proposal.confident else _UNCERTAIN_COLOUR
    offset_s = fit.alignment.offset_s
    shifts_s, scores = peak.curve
    axes.plot(shifts_s + offset_s, scores, color="#5b6b7d", linewidth=0.7)
    axes.plot(peak.shift_s + offset_s, peak.score, "o", color=colour, markersize=5)
    axes.axhline(peak.chance_score, color=style.MUTED_COLOUR, linestyle="--", linewidth=0.8)
    axes.annotate(
        "chance",
        (1, peak.chance_score),
        xycoords=("axes fraction", "data"),
        ha="right",
        va="bottom",
        color=style.MUTED_COLOUR,
    )
    verdict = f"Offset {proposal.offset_s:.2f} s" if proposal.confident else "Can't tell"
    axes.set_title(f"{verdict}, confidence {proposal.confidence:.2f}", color=colour, fontsize=9)
    axes.set(xlabel="offset (s)", ylabel="match", yticks=[])
    axes.margins(y=0.12)
    axes.locator_params(axis="x", nbins=5)
