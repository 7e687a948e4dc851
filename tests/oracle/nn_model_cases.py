"""Whole models for Paddle 2.6 and 3.3. Their weights are too large to commit, so their answers are not archived."""

# ruff: noqa: C408

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import models

CASES = {}


def classifier(build, side):
    def case(c):
        model = build(num_classes=4)
        model.eval()  # no dropout, and no batch statistics of a handful of values
        for weight in model.parameters():
            if len(weight.shape) > 1:  # the recorder would shift these off zero, and a deep model would overflow
                inputs = weight.shape[0] if len(weight.shape) == 2 else np.prod(weight.shape[1:])
                c.preset[weight.name] = c.rng.normal(0, inputs**-0.5, weight.shape).astype("float32")
        out = model(c.floats("image", 2, 3, side, side))
        return F.cross_entropy(out[0] if isinstance(out, (list, tuple)) else out, c.ints("label", 4, 2, 1))

    return case


for name, side in dict(
    mobilenet_v1=32, mobilenet_v2=32, mobilenet_v3_small=32, shufflenet_v2_x0_25=32,
    shufflenet_v2_swish=32, densenet121=96,
    squeezenet1_0=48, googlenet=224, inception_v3=80,
).items():  # fmt: skip
    CASES["model_" + name] = classifier(getattr(models, name), side)


def case(build):
    CASES[build.__name__] = build
    return build


@case
def model_unet(c):
    def block(x, channels):
        return nn.Sequential(nn.Conv2D(x.shape[1], channels, 3, padding="same"), nn.BatchNorm2D(channels), nn.PReLU())(
            x
        )

    top = block(c.floats("image", 2, 1, 10, 10), 4)
    middle = block(nn.MaxPool2D(2)(top), 4)
    bottom = nn.InstanceNorm2D(4)(block(nn.AvgPool2D(2, ceil_mode=True)(middle), 4))
    middle = middle + F.interpolate(bottom, paddle.shape(middle)[2:], mode="bilinear")
    out = nn.Conv2D(8, 3, 1)(paddle.concat([top, nn.Conv2DTranspose(4, 4, 2, 2)(middle)], 1))
    label = c.ints("label", 3, 2, 10, 10, 1)
    return F.cross_entropy(out, label.squeeze(-1), axis=1) + F.dice_loss(F.softmax(out.transpose([0, 2, 3, 1])), label)


@case
def model_translator(c):
    embed, model = nn.Embedding(9, 8, padding_idx=0), nn.Transformer(8, 2, 1, 2, 16, 0.0, "gelu", normalize_before=True)
    out = model(
        embed(c.ints("source", 9, 2, 5)),
        embed(c.ints("target", 9, 2, 4)),
        None,
        model.generate_square_subsequent_mask(4),
    )
    return F.cross_entropy(
        paddle.matmul(out, embed.weight, transpose_y=True), c.ints("label", 9, 2, 4), label_smoothing=0.1
    )


@case
def model_crnn(c):
    features = nn.MaxPool2D((4, 2))(F.relu(nn.Conv2D(1, 4, 3, padding=1)(c.floats("image", 2, 1, 4, 12))))
    sequence = features.squeeze(2).transpose([0, 2, 1])
    for layer in (nn.LSTM(4, 3, direction="bidirect"), nn.GRU(6, 4, 2)):
        sequence = layer(sequence)[0]
    startup = paddle.static.default_startup_program().global_block()
    while paddle.__version__ < "3" and "coalesce_tensor" in (types := [op.type for op in startup.ops]):
        startup._remove_op(types.index("coalesce_tensor"))  # the recorder cannot set weights that share a buffer
    logits, lengths = nn.Linear(4, 5)(sequence).transpose([1, 0, 2]), paddle.full([2], 3, "int64")
    return F.ctc_loss(logits, c.ints("label", 4, 2, 3).astype("int32"), lengths * 2, lengths, blank=4)


@case
def model_cells(c):
    x = c.floats("x", 2, 3, 2, batch=False)
    return c.weighted_sum(nn.BiRNN(nn.GRUCell(2, 2), nn.GRUCell(2, 2))(x)[0].reshape([2, 3, 4]))


@case
def model_attention(c):
    query, key, value = (c.param(1, 3, 2, 4) for _ in range(3))
    return c.weighted_sum(F.scaled_dot_product_attention(query, key, value, is_causal=True))
