"""Each kernel against its reference, on irregular shapes and dtypes."""

from importlib.util import find_spec

import pytest
import torch

from surgery_kernels import attention, folds, losses, solves, sparse_products, steering

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
SHAPES = [(1, 1), (7, 13), (131, 167)]


FUSED_DEVICES = ["cuda"] if torch.cuda.is_available() else ["interpreter"] * bool(find_spec("triton"))


@pytest.fixture(autouse=True, params=["cpu", *FUSED_DEVICES])
def _select_device(request, monkeypatch):
    if interpreted := request.param == "interpreter":
        for module in (folds, losses, steering):
            # Triton's interpreter truncates to bfloat16, where a GPU rounds.
            monkeypatch.setattr(
                module, "can_fuse", lambda tensor: tensor.dtype in (torch.float32, torch.float16)
            )
    with torch.device("cpu" if interpreted else request.param):
        yield


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(losses, "BLOCK_ELEMENTS", dict.fromkeys(("cpu", "cuda"), 3 * 101))
    monkeypatch.setattr(folds, "BLOCK_ELEMENTS", 200)
    monkeypatch.setattr(losses, "_UPCAST_ROW_COUNT", 17)
    monkeypatch.setattr(solves, "_BLOCK_SIZE", 5)
    monkeypatch.setattr(steering, "FUSED_ELEMENTS", 1000)
    for name, size in (
        ("QUERY_BLOCK_SIZE", 4),
        ("DECODING_QUERY_BLOCK_SIZE", 2),
        ("UNMASKED_QUERY_BLOCK_SIZE", 5),
    ):
        monkeypatch.setattr(attention, name, size)


def compute_with_gradients(function, *tensors):
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*tensors)
    weights = torch.linspace(-1, 2, output.numel()).view_as(output)
    return output, *torch.autograd.grad((output * weights).sum(), tensors)


def assert_close(actual, expected, dtype=torch.float32):
    tolerance = 1e-4 if dtype == torch.float32 else 12 * torch.finfo(dtype).eps
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        scale = max(1, expected_tensor.abs().max().item()) if expected_tensor.numel() else 1
        torch.testing.assert_close(actual_tensor, expected_tensor, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("cap", [None, 1.5])
@pytest.mark.parametrize("token_count", [0, 1, 8])
@pytest.mark.parametrize("kind", ["ids", "margin", "teacher"])
def test_target_loss(kind, token_count, cap, dtype):
    hidden, head, weights = (
        torch.randn(token_count, 13).to(dtype),
        (torch.randn(101, 13) / 3).to(dtype),
        torch.rand(token_count),
    )
    targets = torch.randn_like(hidden) if kind == "teacher" else torch.randint(101, (token_count,))
    options = {
        "margins": 3 * torch.randn(token_count) if kind == "margin" else None,
        "teacher": losses.Head(head.flip(0), cap),
    }
    actual, expected = (
        compute_with_gradients(
            lambda x, w, loss=loss: loss(x, losses.Head(w, cap), targets, weights, **options), hidden, head
        )
        for loss in (losses.target_loss, losses.target_loss_reference)
    )
    assert_close(actual, expected, dtype)


@pytest.mark.parametrize("kind", ["ids", "teacher"])
def test_target_loss_on_a_wide_vocabulary_with_large_logits(kind):
    hidden, head = torch.randn(3, 13), losses.Head(10 * torch.randn(9001, 13))
    ids = torch.stack([head.compute_logits(hidden)[0].argmax(), *torch.tensor([0, 9000])])
    targets = ids if kind == "ids" else hidden.flip(0)
    actual, expected = (
        compute_with_gradients(lambda x, loss=loss: loss(x, head, targets, torch.ones(3)), hidden)
        for loss in (losses.target_loss, losses.target_loss_reference)
    )
    assert_close(actual, expected)


def test_a_bfloat16_head_gives_float32_logits():
    states, weight = torch.randn(3, 13), torch.randn(101, 13).bfloat16()
    torch.testing.assert_close(losses.Head(weight).compute_logits(states), states @ weight.float().T)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_folds_equal_float32_arithmetic_rounded_once(shape, dtype):
    # Few bits, so that the order of a float32 sum cannot matter.
    weight, factors = (torch.randint(-255, 255, shape) / 128).to(dtype), torch.randn(shape[0])
    left, right = torch.randint(-8, 8, (shape[0], 19)) / 64, torch.randint(-8, 8, (19, shape[1])) / 64
    indices = torch.randperm(weight.numel())[: 1 + weight.numel() // 9].sort().values
    values, scale = torch.randn(len(indices)), folds.create_scale_update(factors[:, None], weight.shape)
    for updates, expected in (
        ([folds.create_low_rank_update(left, right)], folds.low_rank_reference(weight, left, right)),
        ([scale], folds.row_scale_reference(weight, factors)),
        ([folds.create_sparse_update(indices, values)], folds.sparse_reference(weight, indices, values)),
        (
            [folds.create_dense_update(left @ right), scale],
            ((weight.float() + left @ right) * factors[:, None]).to(dtype),
        ),
    ):
        assert torch.equal(folds.fold_(weight.clone(), updates), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_gram_matrices_and_ridge_solves(shape, dtype):
    keys, targets = torch.randn(shape).to(dtype), torch.randn(shape[0], 3)
    gram = torch.zeros(shape[1], shape[1])
    for part in keys.split(50):
        solves.add_gram_(gram, part)
    assert_close([solves.mirror_(gram)], [solves.gram_reference(keys)])
    products = keys.T.float() @ targets
    solution = solves.ridge_solve_reference(gram, products, 0.1)
    assert_close([solves.ridge_solve(gram, products, 0.1)], [solution])
    assert_close(
        [solves.ridge_invert_(gram.clone(), 0.1) @ products / solves.get_median_diagonal(gram)], [solution]
    )


def test_matmul_tf32_is_close_and_restores_the_precision_setting():
    left, right = torch.randn(64, 256), torch.randn(256, 128)
    exact = left @ right
    assert (solves.matmul_tf32(left, right) - exact).norm() < 2e-3 * exact.norm()
    assert torch.equal(left @ right, exact)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("scaled", "shifted"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize(("feature_count", "rows"), [(7, (3,)), (4099, ())])
@torch.no_grad()
def test_scale_add(feature_count, rows, scaled, shifted, dtype):
    activations, token_mask = torch.randn(3, 5, feature_count).to(dtype), torch.rand(*rows, 5, 1) < 0.5
    factors, shift = (torch.randn(feature_count).to(dtype) if used else None for used in (scaled, shifted))
    actual = steering.scale_add(activations, factors, shift, token_mask)
    assert torch.equal(actual, steering.scale_add_reference(activations, factors, shift, token_mask))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_sparse_linear(shape, dtype):
    indices = torch.randperm(shape[0] * shape[1])[: 1 + shape[0] // 2]
    rows, columns = indices // shape[1], indices % shape[1]
    tensors = (
        torch.randn(2, 3, shape[0]).to(dtype),
        torch.randn(2, 3, shape[1]).to(dtype),
        torch.randn(len(rows)),
    )
    actual = compute_with_gradients(
        lambda y, x, v: sparse_products.add_sparse_linear(y, x, rows, columns, v), *tensors
    )
    expected = compute_with_gradients(
        lambda y, x, v: y + sparse_products.sparse_linear_reference(x, rows, columns, v, shape[0]), *tensors
    )
    assert_close(actual, expected, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("query_count", "key_count"), [(1, 1), (3, 11), (5, 41), (13, 13)])
def test_masked_attention(query_count, key_count, dtype):
    is_masked = (torch.rand(query_count, key_count) < 0.8).fill_diagonal_(False)
    mask = torch.zeros(query_count, key_count, dtype=dtype).masked_fill(is_masked, torch.finfo(dtype).min)
    tensors = [
        torch.randn(shape).to(dtype) for shape in ((6, query_count, 5), (2, key_count, 5), (2, key_count, 5))
    ]
    actual = compute_with_gradients(
        lambda *qkv: attention.masked_attention(*qkv, attention.find_attention_blocks(mask), 0.4), *tensors
    )
    assert_close(
        actual,
        compute_with_gradients(lambda *qkv: attention.masked_attention_reference(*qkv, mask, 0.4), *tensors),
        dtype,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("token_count", [1, 13])
def test_full_attention(token_count, dtype):
    tensors = torch.randn(3, 2, token_count, 7).to(dtype)
    expected = attention.masked_attention_reference(
        *tensors, torch.zeros(token_count, token_count, dtype=dtype), 0.4
    )
    assert_close([attention.full_attention(*tensors, 0.4)], [expected], dtype)
