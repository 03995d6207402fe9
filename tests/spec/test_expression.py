import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from optbench.spec.catalog.expression import parse
from optbench.spec.errors import SpecError


@pytest.mark.parametrize("namespace", [np, torch], ids=["numpy", "torch"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x**4 + y**4", 97),
        ("100*(y - x^2)^2 + (1 - x)^2", 101),
        ("-x^2 + 2^y", 4),
        (" x × y\n − 1e-1", 5.9),
        ("max(x, 0) + min(1, y) + abs(-y) / x", 4.5),
        ("sin(pi*x/4) + cos(0)*ln(e^y)", 4),
        ("sqrt(x) * exp(y) + log(x)", math.sqrt(2) * math.exp(3) + math.log(2)),
        ("tan(atan(x)) + sinh(y)/cosh(y) - tanh(y)", 2),
    ],
)
def test_a_formula_has_its_value(namespace, text, expected):
    point = namespace.asarray([[2.0], [3.0]], dtype=namespace.float64)
    assert parse(text).evaluate(namespace, list(point)).item() == pytest.approx(expected, rel=1e-14)


def test_gradients_flow_through_a_power_of_a_negative_number():
    point = torch.tensor([-2.0, 3.0], requires_grad=True)
    parse("x^3 + max(y, 0)*x").evaluate(torch, point.unbind()).backward()
    assert point.grad.tolist() == [15, -2]


def test_variables_are_in_alphabetical_then_numeric_order():
    assert parse("y + x10 + x2*e + a").variables == ("a", "x2", "x10", "y")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x + 9**9**9**9", "not a finite real number"),
        ("x + 1/0", "not a finite real number"),
        ("x + (-8)**0.5", "not a finite real number"),
        ("x + 1e999", "not a finite real number"),
        ("x + " + "9" * 400, "not a finite real number"),
        ("x + True", "cannot use"),
        ("x + 1j", "cannot use"),
        ("x.real", "cannot use"),
        ("x(y + 1)", "write products with"),
        ("__import__('os')", "cannot hold"),
        ("x # + y", "cannot hold"),
        ("x\0", "cannot hold"),
        ("sine(x)", "did you mean 'sin'"),
        ("max(x)", r"max\(x, y\)"),
        ("xy", r"write x\*y"),
        ("2x", r"write 2\*x"),
        ("", "not a formula"),
        ("1 + pi", "no variable"),
        ("-" * 1900 + "x", "more than 100|not a formula"),
        ("x" + "+x" * 900, "more than 100|not a formula"),
        ("(" * 900 + "x" + ")" * 900, "not a formula"),
        ("x+" * 10**5, "longer than"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_no_formula_is_refused_with_the_cause(text, cause):
    with pytest.raises(SpecError, match=f"^expression: .*({cause})"):
        parse(text)


@given(
    st.recursive(
        st.sampled_from(["x", "y", "2", "3"]),
        lambda inner: (
            st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner)
            | st.builds("-({})**2".format, inner)
        ),
        max_leaves=8,
    )
)
def test_arithmetic_binds_as_in_python(text):
    text = f"{text} + x*y"
    value = parse(text.replace("**", "^")).evaluate(np, [0.5, -1.5])
    assert value == pytest.approx(eval(text, {"x": 0.5, "y": -1.5}))
