import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail.extend import checker_for

NAMES = st.sampled_from("ab")
TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 1.5, "", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner),
    max_leaves=5,
)
LEAVES = [True, False, {}, {"enum": [1, "a"]}, {"minimum": 1}, {"$ref": "#/$defs/tree"}, {"type": "integer"}]
TREE = {"type": ["array", "integer"], "items": {"$ref": "#/$defs/tree"}}


def schemas(inner):
    keywords = {
        "type": TYPES | st.lists(TYPES, min_size=1, max_size=3, unique=True),
        "properties": st.dictionaries(NAMES, inner),
        "required": st.lists(NAMES, unique=True),
        "additionalProperties": inner,
        "items": inner,
        "anyOf": st.lists(inner, min_size=1, max_size=2),
    }
    return st.fixed_dictionaries({}, optional=keywords)


@settings(max_examples=150, deadline=None)
@given(schemas(st.recursive(st.sampled_from(LEAVES), schemas, max_leaves=4)), st.lists(VALUES, min_size=4))
def test_the_quick_check_agrees_with_jsonschema(schema, values):
    schema = schema | {"$defs": {"tree": TREE}}
    fits, reference = checker_for(schema), jsonschema.Draft202012Validator(schema)
    assert [fits(value) for value in values] == [reference.is_valid(value) for value in values]
