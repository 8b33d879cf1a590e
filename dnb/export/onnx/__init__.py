"""A model as an ONNX graph of standard operators, from the raw columns to the prediction."""
