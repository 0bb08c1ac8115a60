"""PyTorch's GPU kernels, through Triton's interpreter. On a GPU, every other test runs them too."""

import pytest

from tests.helpers import only_on, run_python

pytestmark = [only_on("torch"), pytest.mark.slow]


def test_the_kernels_agree_with_the_oracle():
    pytest.importorskip("triton")
    code = """
        from keras_ordinal.ops.backend.torch import launching, pooling
        from tests import test_autodiff, test_ops
        import torch

        calls = []
        pooling._launcher = lambda device: calls.append(device) or launching
        for case in test_ops.WINDOWS[:-1]:
            test_ops.check_windows(*case)
        test_ops.check_global((3, 7), 10, False)
        assert len(calls) == len(test_ops.WINDOWS)
        test_ops.test_non_finite_values_reach_their_own_windows_only(3, "eager")

        problem = test_autodiff.Problem(2)
        inputs = [tensor.requires_grad_() for tensor in problem.inputs]
        gradients = torch.autograd.grad(problem.loss(*inputs), inputs, create_graph=True)
        problem.check_hessian_product(torch.autograd.grad(gradients, inputs, problem.tangents))
        problem.check_jacobian(torch.func.jacrev(problem.pool)(*inputs))
        """
    run_python(code, TRITON_INTERPRET="1")
