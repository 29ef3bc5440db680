"""What a workload may ask of a framework, and each framework's fastest way to do it.

A framework is imported when its class is instantiated, so a process holds only one.
"""

import math


class Framework:
    """`xp` is its Array API namespace, and `nn` holds `relu`, `sigmoid` and `silu`."""

    one_shape = False  # each new shape would be another compile, so batches are padded to one
    devices = ("cpu",)

    def __init__(self, dtype, device):
        self.dtype, self.device = dtype, device

    def arrays(self, tree):
        """Nested NumPy arrays as this framework's, with floats in the dtype under test."""
        if isinstance(tree, dict):
            return {name: self.arrays(x) for name, x in tree.items()}
        if isinstance(tree, tuple | list):
            return tuple(map(self.arrays, tree))
        # Rounded first, so that every dtype computes from the same numbers.
        data = tree.astype("float32").astype(self.dtype) if tree.dtype.kind == "f" else tree
        return self.xp.asarray(data, device=self.device)

    def compile(self, step, example, dynamic):
        return step

    def synchronous(self, step):
        return step

    def wait(self):
        """Return once the device has done all its work."""

    def take(self, x, index):
        return x[index]

    def segment_sum(self, values, index, count):
        zeros = self.xp.zeros((count, *values.shape[1:]), dtype=values.dtype, device=self.device)
        return self.add_at(zeros, index, values)

    def attention(self, q, k, v):
        """Causal attention on [batch, head, token, feature]."""
        xp, tokens = self.xp, self.xp.arange(q.shape[2], device=self.device)
        scores = q @ xp.matrix_transpose(k) / math.sqrt(q.shape[3])
        return self.softmax(xp.where(tokens[:, None] >= tokens, scores, -math.inf), axis=-1) @ v

    def fused_swiglu_probs_bwd(self, o1, g, p):
        half = g.shape[1]
        a, b = o1[:, :half], o1[:, half:]
        s, scaled = self.nn.sigmoid(a), g * p
        gate = a * s
        do1 = self.xp.concat([scaled * b * (s + gate * (1 - s)), scaled * gate], axis=1)
        return do1, self.xp.sum(g * (gate * b), axis=1), gate * b * p


class Taped(Framework):
    """Oarlock and PyTorch spell these alike."""

    def linear(self, x, weight, bias=None):
        return self.nn.linear(x, weight, bias)

    def layer_norm(self, x, weight, bias):
        return self.nn.layer_norm(x, weight.shape, weight, bias)

    def convolve(self, x, weight, bias):
        return self.nn.conv2d(x, weight, bias, padding="same")

    def halve(self, x, weight, bias):
        return self.nn.conv2d(x, weight, bias, stride=2, padding=1)

    def gelu(self, x):
        return self.nn.gelu(x)

    def complex(self, real, imag):
        return self.xp.complex(real, imag)

    def vmap(self, function):
        return self.func.vmap(function)

    def max_pool(self, x):
        return self.nn.max_pool2d(x, 2)

    def cross_entropy(self, scores, labels):
        return self.nn.cross_entropy(scores, labels)

    def vjp(self, function, x):
        """`function(x)` and the map from its cotangent to that of `x`, both differentiable."""
        x = x if x.requires_grad else x.detach().requires_grad_()
        y = function(x)
        return y, lambda g: self.autograd.grad(y, x, g, create_graph=True)[0]

    def gradients(self, function, variables, cotangent=None):
        """`function(variables)` and the gradients by that dict's entries."""
        variables = {name: x.detach().requires_grad_() for name, x in variables.items()}
        y = function(variables)
        found = self.autograd.grad(y, list(variables.values()), cotangent, materialize_grads=True)
        return y.detach(), dict(zip(variables, found))


class Oarlock(Taped):
    title = "Oarlock"
    devices = ("cpu", "cuda", "webgpu")

    def __init__(self, dtype, device="cpu"):
        import oarlock as ol

        super().__init__(dtype, device)
        self.xp, self.nn, self.autograd = ol, ol.nn.functional, ol.autograd
        self.modules, self.func, self.optim = ol.nn, ol.func, ol.optim

    def scan(self, step, init, length):
        return self.xp.scan(step, init, length=length)

    def compile(self, step, example, dynamic):
        return self.xp.compile(step, dynamic=dynamic)

    def wait(self):
        self.xp.synchronize()

    def add_at(self, x, index, values):
        return self.xp.index_put(x, (index,), values, accumulate=True)

    def gradient_and_laplacian(self, function, x):
        return self.xp.func.forward_laplacian(function)(x)[1:]

    def softmax(self, x, axis):
        return self.xp.softmax(x, axis)

    def fused_swiglu_probs_bwd(self, o1, g, p):
        return self.nn.fused_swiglu_probs_bwd(o1, g, p)


class Torch(Taped):
    title = "PyTorch eager"
    devices = ("cpu", "cuda")

    def __init__(self, dtype, device="cpu"):
        import array_api_compat.torch
        import torch

        super().__init__(dtype, device)
        self.xp, self.nn, self.autograd = (
            array_api_compat.torch,
            torch.nn.functional,
            torch.autograd,
        )
        self.modules, self.func, self.optim = torch.nn, torch.func, torch.optim
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        if device == "cuda":
            self.wait = torch.cuda.synchronize

    def scan(self, step, init, length):
        ys = []
        for _ in range(length):
            init, y = step(init, None)
            ys.append(y)
        return init, self.xp.stack(ys)

    def take(self, x, index):
        return x.index_select(0, index)

    def add_at(self, x, index, values):
        return x.index_add(0, index, values)

    def gradient_and_laplacian(self, function, x):
        slope, pull_back = self.func.vjp(self.func.grad(function), x)
        basis = self.xp.eye(x.numel(), dtype=x.dtype, device=x.device).reshape(-1, *x.shape)
        return slope, self.vmap(lambda g: (pull_back(g)[0] * g).sum())(basis).sum()

    def attention(self, q, k, v):
        return self.nn.scaled_dot_product_attention(q, k, v, is_causal=True)


class Inductor(Torch):
    title = "PyTorch Inductor"
    one_shape = True

    def compile(self, step, example, dynamic):
        import torch
        from torch.fx.experimental.proxy_tensor import make_fx

        # `torch.compile` refuses a second backward pass, but takes the flat graph of one.
        return torch.compile(make_fx(step)(*example), dynamic=False, fullgraph=True)


class Jax(Framework):
    title = "JAX"
    one_shape = True

    def __init__(self, dtype, device="cpu"):
        import jax

        super().__init__(dtype, None)  # JAX_PLATFORMS chooses
        jax.config.update("jax_enable_x64", dtype == "float64")
        self.jax, self.xp, self.nn, self.softmax = jax, jax.numpy, jax.nn, jax.nn.softmax

    def compile(self, step, example, dynamic):
        return self.jax.jit(step)

    def synchronous(self, step):
        return lambda *args: self.jax.block_until_ready(step(*args))

    def scan(self, step, init, length):
        return self.jax.lax.scan(step, init, length=length)

    def add_at(self, x, index, values):
        return x.at[index].add(values)

    def linear(self, x, weight, bias=None):
        return x @ weight.T if bias is None else x @ weight.T + bias

    def layer_norm(self, x, weight, bias):
        return self.nn.standardize(x, epsilon=1e-5) * weight + bias

    def convolve(self, x, weight, bias):
        return self.jax.lax.conv(x, weight, (1, 1), "SAME") + bias[:, None, None]

    def halve(self, x, weight, bias):
        return self.jax.lax.conv(x, weight, (2, 2), "SAME") + bias[:, None, None]

    def gelu(self, x):
        return self.nn.gelu(x, approximate=False)

    def complex(self, real, imag):
        return self.jax.lax.complex(real, imag)

    def vmap(self, function):
        return self.jax.vmap(function)

    def gradient_and_laplacian(self, function, x):
        import folx

        found = folx.forward_laplacian(function, sparsity_threshold=6)(x)
        return found.jacobian.dense_array, found.laplacian

    def max_pool(self, x):
        lax, window = self.jax.lax, (1, 1, 2, 2)
        return lax.reduce_window(x, -math.inf, lax.max, window, window, "VALID")

    def cross_entropy(self, scores, labels):
        return -self.xp.take_along_axis(self.nn.log_softmax(scores), labels[:, None], 1).mean()

    def vjp(self, function, x):
        y, pull_back = self.jax.vjp(function, x)
        return y, lambda g: pull_back(g)[0]

    def gradients(self, function, variables, cotangent=None):
        y, pull_back = self.vjp(function, variables)
        return y, pull_back(self.xp.ones_like(y) if cotangent is None else cotangent)


FRAMEWORKS = {"oarlock": Oarlock, "torch": Torch, "inductor": Inductor, "jax": Jax}
