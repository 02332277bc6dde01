"""Parts of a join that are in unlike units keep a scale of their own."""

import torch
import torch.nn.functional as F
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import tosagen
from tests.support.judge import export
from tests.support.quantized import Net, assert_accurate, quantize, sqnr

U55 = "ethos-u55-128"


def test_small_parts_beside_large_ones():
    def model(x):
        boxes, scores = x[:, :4].sigmoid() * 5000, x[:, 4:].sigmoid()
        joined = torch.cat([boxes, scores], 1)
        levels = torch.cat([joined.view(2, 7, -1), joined[..., :2].reshape(2, 7, -1)], 2)
        return [
            *joined.split([4, 3], 1),
            joined[:, 5],
            joined[:, [4, 6]],
            torch.hstack([boxes, scores])[:, 4:],
            torch.vstack([boxes[0], scores[0]])[4:],
            joined.permute(0, 2, 3, 1)[..., 4:6],
            joined.sqrt()[:, -3:],
            *levels.split([4, 3], 1),
            *torch.stack([boxes[:, :3], scores], -1).unbind(-1),
            torch.cat([scores, boxes, scores * 2, scores], 1)[:, 8:],
        ]

    torch.manual_seed(0)
    assert_accurate(model, (torch.randn(2, 7, 3, 5),), 38)


def by_slices(y):
    y[..., :2] *= 640
    y[..., 2:4] = y[..., 2:4] ** 2 * 480
    return y.split([4, 3], -1)


def by_steps(y):
    y[..., 0:4:2] *= 640
    y[..., 1:4:2] *= 480
    return y[..., :4], y[..., 4], y[..., 5:].amax(-1)


def by_lists(y):
    y[..., [0, 2]] *= 640
    y[..., [1, 3]] *= 480
    return y[..., :4], y[..., 4:]


def by_columns(y):
    z = torch.zeros_like(y)
    for at in range(7):
        z[..., at] = y[..., at] * (500 if at < 4 else 1)
    return z.mT[:, :4], z.mT[:, 4:]


def by_blocks(y):
    y[:, :3, :4] *= 300
    y[:, 3:, :4] *= 600
    return y[..., :4], y[..., 4:]


def down_to_one_size(y):
    y = y * 600
    y[..., :4] /= 600
    y[..., 4:] /= 500
    return y


def test_slices_that_are_written_in_unlike_units():
    writers = by_slices, by_steps, by_lists, by_columns, by_blocks, down_to_one_size

    def model(x):
        return [write((x + at / 8).sigmoid()) for at, write in enumerate(writers)]

    torch.manual_seed(0)
    assert_accurate(model, (torch.randn(2, 6, 7),), 40)


def test_sensors_that_are_joined_before_they_are_brought_to_one_size():
    def model(m, a, b):
        x = torch.cat([a, b], 1)
        scaled = (x - 0.3 * m.sizes[:, None]) / m.sizes.view(1, -1, 1)
        return m.norm(x), m.norm(F.avg_pool1d(x, 2)), m.own(x), scaled, m.conv(x), m.dense(x.mT)

    torch.manual_seed(0)
    sizes = torch.tensor([0.4, 0.5, 0.3, 2e4, 1e4])
    norm, conv, dense = nn.BatchNorm1d(5), nn.Conv1d(5, 4, 3), nn.Linear(5, 4)
    norm.running_mean, norm.running_var = sizes / 2, sizes**2
    conv.weight.data /= sizes[:, None]
    dense.weight.data /= sizes
    own = nn.InstanceNorm1d(5, affine=True)
    net = Net(model, sizes=sizes, norm=norm, own=own, conv=conv, dense=dense).eval()
    assert_accurate(net, (torch.randn(1, 5, 40) * sizes[:, None]).split([3, 2], 1), 33)


def test_parts_of_one_size_are_normalised_together():
    net = Net(lambda m, a, b: m.norm(torch.cat([a, b], 1)), norm=nn.BatchNorm1d(4)).eval()
    graph = quantize(net, (torch.randn(1, 2, 8), torch.randn(1, 2, 8))).graph
    assert len(graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)) == 1


def test_weights_that_hold_unlike_units_get_16_bits_where_nothing_else_will_do():
    def model(m, a, b):
        x = torch.cat([a, b], 1)
        return m.head(m.first((x - x.mean(-1, True)).mT.flatten(1)).relu())

    torch.manual_seed(0)
    sizes = torch.tensor([0.4, 0.5, 150, 200])
    net = Net(model, first=nn.Linear(32, 16), head=nn.Linear(16, 8)).eval()
    net.first.weight.data /= sizes.repeat(8)
    *samples, unseen = ((torch.randn(6, 4, 8) * sizes[:, None]).split(2, 1) for _ in range(17))
    exported = export(net, unseen)
    quantized = tosagen.quantize(exported, samples, U55)
    program, chosen = tosagen.lower(quantized, U55), tosagen.chosen_modules(quantized)
    assert sqnr(program.run(*unseen), net(*unseen)) > 25
    assert chosen["first"]["weights"] == torch.int16 and "weights" not in str(chosen.get("head"))
    again = tosagen.quantize(exported, samples, U55, modules=chosen)
    assert tosagen.lower(again, U55).flatbuffer == program.flatbuffer
    prepared = prepare_pt2e(exported.module(), tosagen.TosaQuantizer(U55, modules=chosen))
    for sample in samples:
        prepared(*sample)
    program = tosagen.lower(export(convert_pt2e(prepared), unseen), U55)
    assert sqnr(program.run(*unseen), net(*unseen)) > 25
