import math
import random
from pathlib import Path

import pytest

from oarlock.verify import lines
from oarlock.verify.case import Symbol
from oarlock.verify.parser import MAX_DEPTH, MAX_LENGTH, ParseError, parse

EVERYTHING = (
    'paddle.Tensor.f(Tensor([2, 3],"float32",place=Place(gpu:0),is_contiguous=False,'
    "strides=[1, 2]), list[1,-2.5e3,tuple(None,True,),], slice(None,-1,2), Ellipsis,"
    " Dtype(int64), type(numpy.bool_),"
    ' paddle.Size([4, 5]), a=-math.inf, b=complex(nan,1), c=1.5-2j, d="a\\"b, c)", )'
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("-.5", -0.5),
        ("0.", 0.0),
        ("1e-05", 1e-5),
        ("-math.inf", -math.inf),
        ("1+2j", 1 + 2j),
        ("complex(1.0,-2)", 1 - 2j),
        ('"a, b)"', "a, b)"),
        ("'x'", "x"),
        ("list[]", []),
        ("list[1,list[2,],]", [1, [2]]),
        ("tuple(None,Ellipsis,False,)", (None, ..., False)),
        ("slice(None,3,-1)", slice(None, 3, -1)),
        ("paddle.Size([2, 3])", [2, 3]),
        ("VarType(float32)", Symbol("VarType", "float32")),
    ],
)
def test_values(text, value):
    case = parse(f"paddle.f({text}, key = {text})")
    assert repr((case.api, case.args, case.kwargs)) == repr(("paddle.f", (value,), {"key": value}))


def test_a_tensor_keeps_its_shape_dtype_and_strides():
    (tensor,) = parse(EVERYTHING).tensors
    assert (tensor.shape, tensor.dtype, tensor.strides) == ((2, 3), "float32", (1, 2))


@pytest.mark.parametrize(
    ("line", "column", "words"),
    [
        ('os.system("true")', 1, "begins with 'paddle.'"),
        ('paddle.f(__import__("os"))', 10, "unknown name"),
        ("paddle.f(16//4)", 12, "expected ','"),
        ("paddle.f(., )", 10, "expected a value"),
        ("paddle.f(1)paddle.f(2)", 12, "the end of the line"),
        ("paddle.f(1, ", 13, "found the end of the line"),
        ("paddle.f(a=1, a=2)", 15, "given twice"),
        ('paddle.f(Tensor([-1],"float32"))', 10, "sizes"),
        ('paddle.f(Tensor([1],"float33"))', 10, "unknown dtype"),
        ("paddle.f(type(eval))", 15, "unknown dtype"),
        (f"paddle.f({'9' * 5000})", 10, "at most 100"),
        (f"paddle.f({'[' * 5000})", 9 + MAX_DEPTH, "nest"),
        (f"paddle.f({' ' * MAX_LENGTH})", MAX_LENGTH + 1, "at most"),
    ],
    ids=range(13),
)
def test_errors_have_a_column(line, column, words):
    with pytest.raises(ParseError, match=words) as caught:
        parse(line)
    assert caught.value.column == column


def test_a_damaged_line_is_an_error_or_a_case_that_spells_itself():
    rng, parsed = random.Random(0), 0
    pieces = [*"()[],=\"'\\.-+ej09 #\0\u0663\ud800", "Tensor(", "list[", "nan", "1e999", "slice("]
    for _ in range(5000):
        line = EVERYTHING
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(line))
            line = line[:at] + rng.choice(["", rng.choice(pieces)]) + line[at + rng.randrange(4) :]
        try:
            spelled = str(parse(line))
        except ParseError as error:
            assert 1 <= error.column <= len(line) + 1
        else:
            parsed += 1
            assert str(parse(spelled)) == spelled
    assert parsed > 100


def test_a_file_may_have_a_bom_crlf_comments_and_a_bad_byte(tmp_path: Path):
    path = tmp_path / "cases.txt"
    path.write_bytes(b"\xef\xbb\xbfpaddle.f(1)\r\n\r\n  # note\r\n\xff\r\n paddle.g(2) ")
    found = [(line.number, line.text, line.api) for line in lines.read(path)]
    assert found == [
        (1, "paddle.f(1)", "paddle.f"),
        (4, "\ufffd", ""),
        (5, " paddle.g(2) ", "paddle.g"),
    ]
