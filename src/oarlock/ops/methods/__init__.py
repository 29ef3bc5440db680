"""The methods and attributes of `Tensor` that are no operators, and the attaching of all."""
