"""Operators that make tensors from sizes, or arrange a tensor's elements anew."""
