"""What neither Paddle's recorded answers nor finite differences show: errors, randomness and rare paths."""

import math

import pytest
import torch
import torch.nn.functional as F

from framework.ir import InvalidArgumentError, UnimplementedError
from framework.ops.registry import registry
from tests.ops.example_programs import call

IMAGE = (1, 4, 5, 5)


def run(type, *inputs, **attrs):
    """A tuple among the inputs is the shape of a tensor of ones."""
    inputs = [torch.ones(value) if isinstance(value, tuple) else value for value in inputs]
    return call(registry()[type], inputs, attrs, "cpu")


def run_grad(type, *inputs, **attrs):
    return call(registry()[type].grad_def, inputs, attrs, "cpu")


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64)


@pytest.mark.parametrize(
    ("type", "inputs", "attrs", "message"),
    [
        ("matmul", [(2, 3), (4, 2)], {}, "columns = 3 and rows = 4"),
        ("matmul_v2", [(2, 1, 3), (3, 3, 1)], {}, r"batch dimensions .* \[2\] and \[3\]"),
        ("mul", [(2, 3), (3, 2)], {"x_num_col_dims": 2}, r"x_num_col_dims must be in \[1, 2\)"),
        ("conv2d", [IMAGE, (2, 3, 3, 3)], {}, "Input = 4 and Filter = 3"),
        ("conv2d", [IMAGE, (2, 4, 7, 7)], {}, "window must fit"),
        ("conv2d", [IMAGE, (2, 4, 3, 3)], {"strides": [1, 0]}, "strides must hold 2 numbers of at least 1"),
        ("conv2d_transpose", [IMAGE, (4, 1, 3, 3)], {"output_size": [9, 9]}, r"may exceed \[7, 7\]"),
        ("pool2d", [(4, 5)], {"ksize": 2}, "X must have 4 or 5 dimensions"),
        ("batch_norm", [IMAGE, (3,), (4,), (4,), (4,)], {}, "Scale = 3 and channels = 4"),
        ("layer_norm", [(2, 3, 4), (4,)], {}, "Scale = 4 and features = 12"),
        ("group_norm", [IMAGE], {"groups": 3}, "groups must divide the channels of X, 4"),
        ("lookup_table_v2", [torch.tensor([0, 7]), (4, 2)], {}, r"Ids must be in \[0, 4\).* 7"),
        ("lookup_table_v2", [(2,), (4, 2)], {}, "Ids must hold integers"),
        ("softmax_with_cross_entropy", [(2, 3), torch.tensor([0, -1])], {}, r"Label must be in \[0, 3\).* -1"),
        ("softmax_with_cross_entropy", [(2, 3), torch.tensor([0, 1, 1])], {}, r"Label must have shape \[2, 1\]"),
        ("bilinear_interp_v2", [IMAGE], {}, "output size must hold 2 numbers of at least 1"),
        ("pad2d", [IMAGE], {"paddings": [5, 0, 0, 0], "mode": "reflect"}, "by 4 at most"),
        ("roi_align", [(2, 1, 4, 4), (3, 4)], {}, "RoisNum must say"),
        ("sgd", [(2, 3), (3, 2), (1,)], {}, "Param and Grad must have the same shape"),
    ],
)
def test_bad_input_is_named(type, inputs, attrs, message):
    with pytest.raises(InvalidArgumentError, match=message):
        run(type, *inputs, **attrs)


@pytest.mark.parametrize(
    ("type", "inputs", "attrs"),
    [
        ("conv2d", [IMAGE, (2, 4, 3, 3)], {"padding_algorithm": "CAUSAL"}),
        ("conv2d", [IMAGE, (2, 4, 3, 3)], {"data_format": "HWCN"}),
        ("pool2d", [IMAGE], {"pooling_type": "median"}),
        ("dropout", [IMAGE], {"dropout_implementation": "alpha"}),
        ("nearest_interp_v2", [IMAGE], {"interp_method": "area"}),
        ("fc", [(2, 3), (3, 2)], {"activation_type": "gelu"}),
    ],
)
def test_an_unsupported_value_is_an_error(type, inputs, attrs):
    with pytest.raises(UnimplementedError, match=f"{next(iter(attrs))}=.* is not supported"):
        run(type, *inputs, **attrs)


@pytest.mark.parametrize(("implementation", "kept"), [("upscale_in_train", 1.25), ("downgrade_in_infer", 1.0)])
def test_dropout_drops_its_share_and_the_gradient_follows_the_mask(implementation, kept):
    attrs = {"dropout_prob": 0.2, "dropout_implementation": implementation}
    out, mask = run("dropout", (100, 100), **attrs)
    assert mask.float().mean() == pytest.approx(0.8, abs=0.02)
    torch.testing.assert_close(out, mask * kept)
    torch.testing.assert_close(run_grad("dropout", mask, torch.ones(100, 100), **attrs)[0], out)


def test_hard_gumbel_softmax_samples_each_class_by_its_probability():
    out, soft = run("gumbel_softmax", torch.tensor([0.2, 0.8]).log().expand(5000, 2), hard=True)
    assert out.mean(0).tolist() == pytest.approx([0.2, 0.8], abs=0.02)
    assert torch.equal(out.argmax(1), soft.argmax(1))


def test_only_paddles_own_programs_cap_the_cross_entropy():
    inputs = torch.tensor([[0.0, 200.0]]), torch.tensor([[0]])
    assert run("softmax_with_cross_entropy", *inputs)[0].item() == 200
    assert run("softmax_with_cross_entropy", *inputs, logit_range=64.0)[0].item() == 64


def test_a_zero_probability_has_a_huge_loss_and_an_infinite_gradient():
    inputs = torch.tensor([[0.0, 1.0]]), torch.tensor([[0]])
    (loss,) = run("cross_entropy", *inputs)
    assert loss.item() == pytest.approx(1e20)
    assert run_grad("cross_entropy", *inputs, loss, torch.ones(1, 1))[0].tolist() == [[-math.inf, 0]]


def test_paddles_grad_op_for_cross_entropy2_agrees_with_ours():
    x, label, dy = noise(3, 4).sigmoid(), torch.tensor([[1], [2], [0]]), noise(3, 1)
    y, shape, matched = run("cross_entropy2", x, label, ignore_index=2)
    ours = run_grad("cross_entropy2", x, label, y, shape, matched, dy, ignore_index=2)
    torch.testing.assert_close(run("cross_entropy_grad2", label, matched, shape, dy, ignore_index=2), ours)


def test_normalisation_gradients_do_not_need_the_saved_statistics():
    x, dy, scale = noise(3, 4), noise(4, 3).T, noise(4)
    for type, inputs, kept, attrs in [
        ("batch_norm", [scale, scale, scale, scale], [scale], {}),
        ("layer_norm", [scale, scale], [scale, scale], {}),
        ("group_norm", [scale, scale], [scale], {"groups": 1}),
    ]:
        saved = run(type, x, *inputs, **attrs)[3:5] if type == "batch_norm" else run(type, x, *inputs, **attrs)[1:]
        expected = run_grad(type, x, *kept, *saved, dy, **attrs)
        torch.testing.assert_close(run_grad(type, x, *kept, None, None, dy, **attrs), expected)


def test_rms_norm_is_torchs():
    x, scale = noise(2, 3, 4), noise(3, 4)
    out = run("rms_norm", x, scale, normalized_shape=[3, 4], epsilon=0.1)[0]
    torch.testing.assert_close(out, F.rms_norm(x, (3, 4), scale, 0.1))


def test_the_gradient_of_rnn_uses_the_dropout_masks_of_its_forward_pass():
    rnn, attrs = registry()["rnn"], {"num_layers": 2, "dropout_prob": 0.5}
    x, initial, weights = noise(4, 3, 2).requires_grad_(), [noise(2, 3, 2)], [noise(2, 2)] * 4 + [noise(2)] * 4
    out, _, masks, _ = rnn(x, initial, weights, None, generator=torch.Generator().manual_seed(0), **attrs)
    assert 0 < masks.sum() < masks.numel()
    dx = run_grad("rnn", x.detach(), initial, weights, None, masks, torch.ones_like(out), None, **attrs)[0]
    torch.testing.assert_close(dx, torch.autograd.grad(out.sum(), x)[0])


@pytest.mark.parametrize(("mask", "causal"), [(None, True), (noise(2, 1, 3, 3), False)])
def test_flash_attention_is_torchs(mask, causal):
    q, k, v = noise(2, 3, 4, 5), noise(2, 3, 2, 5), noise(3, 2, 2, 5).transpose(0, 1)
    heads_first = (tensor.transpose(1, 2) for tensor in (q, k, v))
    expected = F.scaled_dot_product_attention(*heads_first, mask, is_causal=causal, enable_gqa=True)
    torch.testing.assert_close(run("flash_attn", q, k, v, mask, causal=causal)[0], expected.transpose(1, 2))
