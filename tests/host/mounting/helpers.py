import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ethotag.host import predict

REVERSED_AXES = "-x,-y,z"
# A sensor whose x, y and z are the usual -y, z and -x, and the axes that undo this.
REMOUNT_MATRIX, REMOUNT_AXES = np.array([[0, -1, 0], [0, 0, 1], [-1, 0, 0]]), "-z,-x,y"
UNITS = {"acceleration": "g"}


def get_acceleration(samples):
    return np.column_stack([samples[name] for name in ("ax", "ay", "az")])


def write_log(path, samples, acceleration):
    pq.write_table(pa.table([samples["time"], *acceleration.T.copy()], ["time", "ax", "ay", "az"]), path)
    return path


def write_remounted_log(path, samples):
    return write_log(path, samples, get_acceleration(samples) @ REMOUNT_MATRIX.T)


def predict_labels(model, sources, **settings):
    return predict(model, sources, **settings)["label"].to_pylist()
