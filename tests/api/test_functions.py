from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.support import function, model, with_functions

DOUBLE = function("F (v) => (r) { r = Add(v, v) }")
NEGATE = function("F (v) => (r) { r = Neg(v) }")
OUTER = function("G (v) => (r) { r = local.F(v) }")
CALLS_F_TWICE = "(float[N] x) => (y) { a = local.F(x)  s = CumSum(a, first)  y = local.G(s) }"


def caller(*functions):
    return with_functions(model(CALLS_F_TWICE, first=0), *functions)


def answer(session):
    return session.run(None, {"x": [1]})[0].item()


@pytest.fixture(params=["context", "session"])
def library(request):
    """Holds F and G."""
    with tenure.Context() as context:
        context.functions.add(DOUBLE, OUTER)
        in_session = request.param == "session"
        yield (
            tenure.InferenceSession(caller(), context=context).functions
            if in_session
            else context.functions
        )


def test_finding(library):
    assert list(library) == ["local::F", "local::G"]
    for name in ("local::F", ("local", "F"), ("local", "F", ""), NEGATE):
        assert name in library
        assert library.find(name) == DOUBLE
    assert library.find("local", "F") == DOUBLE
    assert library.find("local::F:other") is None
    assert "F" not in library
    library.find("local::F").node[0].op_type = "Mul"  # a copy, which changes nothing
    assert library.find("local::F") == DOUBLE


def test_adding_an_equal_definition_does_nothing(library):
    commented = function("F (v) => (r) { r = Add(v, v) }")
    commented.doc_string = commented.node[0].name = "twice"
    library.add(commented)
    assert (len(library), library.find("local::F")) == (2, DOUBLE)


def shadowing():
    relu = function("Relu (v) => (r) { r = Neg(v) }")
    relu.domain = ""
    return relu


@pytest.mark.parametrize(
    ("method", "functions", "message"),
    [
        ("add", [function("H (v) => (r) { r = Neg(v) }"), NEGATE], "another definition"),
        ("add", [shadowing()], "built-in"),
        ("add", [function("H (v) => (r) { r = local.H(v) }")], "calls itself"),
        ("replace", [function("H (v) => (r) { r = Neg(v) }")], "no function local::H"),
        ("replace", [function("F (v, w) => (r) { r = Add(v, w) }")], "signature"),
        ("replace", [function("F <gain> (v) => (r) { r = Neg(v) }")], "signature"),
        (
            "replace",
            [function("F (v) => (r) { r = local.G(v) }")],
            "local::F -> local::G -> local::F|local::G -> local::F -> local::G",
        ),
    ],
)
def test_a_failed_call_changes_nothing(library, method, functions, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        getattr(library, method)(*functions)
    assert (list(library), library.find("local::F")) == (["local::F", "local::G"], DOUBLE)


def test_copies_are_independent_and_may_be_cut_to_what_is_reachable(library):
    library.add(function(f"{library.unique_name('local::H')[7:]} (v) => (r) {{ r = Neg(v) }}"))
    assert library.unique_name("local::H") == "local::H1"
    copy = library.copy()
    library.replace(NEGATE)
    assert (copy.find("local::F"), library.find("local::F")) == (DOUBLE, NEGATE)
    assert sorted(library.copy("local::G")) == ["local::F", "local::G"]


def test_two_libraries_may_add_each_other_at_once():
    a, b = tenure.FunctionLibrary(), tenure.FunctionLibrary()
    a.add(DOUBLE)
    b.add(OUTER)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(tenure.FunctionLibrary.add, [a, b] * 200, [b, a] * 200))
    assert sorted(a) == sorted(b) == ["local::F", "local::G"]


def test_a_session_copies_its_contexts_library_and_its_own_functions_win():
    with tenure.Context() as context:
        context.functions.add(DOUBLE, OUTER)
        early = tenure.InferenceSession(caller(), context=context)
        own = tenure.InferenceSession(
            caller(function("F (v) => (r) { r = Exp(v) }")), context=context
        )
        assert context.functions.find("local::F") == DOUBLE
        context.functions.replace(NEGATE)
        late = tenure.InferenceSession(caller(), context=context)
        assert [answer(early), answer(late)] == [4, 1]
        assert answer(own) == pytest.approx(np.exp(np.e))


def test_a_model_with_two_bodies_under_one_name():
    with pytest.raises(errors.InvalidGraph, match="two different functions called local::F"):
        tenure.InferenceSession(caller(DOUBLE, NEGATE, OUTER))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("r = Frobnicate(v)", "no such operator"),
        ("r = Cast<to = 6>(v)", "from float32 into int32"),
        ("r = Neg(w)", "'w'"),
    ],
)
def test_a_body_that_cannot_serve_the_model_is_refused(body, message):
    with tenure.InferenceSession(caller(DOUBLE, OUTER)) as session:
        with pytest.raises(errors.InvalidArgument, match=message):
            session.functions.replace(function(f"F (v) => (r) {{ {body} }}"))
        assert answer(session) == 4


def test_a_body_keeps_its_own_opset_and_the_least_change_counts():
    with tenure.InferenceSession(caller(DOUBLE, OUTER)) as session:
        for bound in (np.float32(0.1), np.nextafter(np.float32(0.1), 1)):
            clip = function("F (v) => (r) { r = Clip<max = 0.0>(v) }", opset=10)
            clip.node[0].attribute[0].f = bound
            session.functions.replace(clip)
            assert answer(session) == bound


@pytest.mark.parametrize("eagerly", [False, True])
def test_every_call_sees_one_whole_body_and_the_next_call_the_new_one(eagerly):
    with tenure.Context() as context:
        context.functions.add(
            DOUBLE, OUTER, function("Both (x) => (y) { a = local.F(x)  y = local.G(a) }")
        )
        session, seen, done = tenure.InferenceSession(caller(), context=context), set(), []
        library = context.functions if eagerly else session.functions

        def call():
            return (
                context.call("local::Both", [1.0])[0].numpy().item() if eagerly else answer(session)
            )

        def keep_calling():
            while not done:
                seen.add(call())
                assert "local::F" in library

        with ThreadPoolExecutor(2) as threads:
            callers = [threads.submit(keep_calling) for _ in range(2)]
            try:
                for body, expected in [(NEGATE, 1), (DOUBLE, 4)] * 5:
                    library.replace(body)
                    assert call() == expected
            finally:
                done.append(True)
        assert [each.result() for each in callers] == [None, None]
        assert seen <= {1, 4}  # a mixture would give -2
