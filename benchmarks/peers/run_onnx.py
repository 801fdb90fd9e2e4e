"""Runs ONNX files in another environment's ONNX Runtime, perhaps after converting to float16."""

import json
import sys

import numpy as np
import onnxruntime

for line in sys.stdin:
    request = json.loads(line)
    model = request["file"]
    if sys.argv[1:] == ["float16"]:
        import onnx
        from onnxconverter_common import float16

        model = float16.convert_float_to_float16(onnx.load(model)).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    types = {each.name: "f2" if "16" in each.type else "f4" for each in session.get_inputs()}
    feeds = [
        {name: np.array(feed[name], types[name]) for name in types} for feed in request["feeds"]
    ]
    outputs = [session.run(None, feed)[0].ravel().tolist() for feed in feeds]
    print(json.dumps({"version": onnxruntime.__version__, "outputs": outputs}), flush=True)
