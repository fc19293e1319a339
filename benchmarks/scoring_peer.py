"""The script that a careful user would write in place of `sigserve score`. Usage: MODEL INPUT OUTPUT"""

import sys

import numpy as np
import pandas as pd
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
call = model.signatures["serving_default"]
frame = pd.read_csv(sys.argv[2])
x = frame.drop(columns="id").to_numpy("float32")
y = [call(x=tf.constant(x[start : start + 4096]))["y"].numpy() for start in range(0, len(x), 4096)]
pd.DataFrame({"id": frame["id"], "y": np.concatenate(y)[:, 0]}).to_csv(sys.argv[3], index=False)
