"""The old home of `toolrail._signature.type_forms`."""

from toolrail._signature.type_forms import NO_FORM as NO_FORM
from toolrail._signature.type_forms import alias_value as alias_value
from toolrail._signature.type_forms import is_alias as is_alias
from toolrail._signature.type_forms import is_typed_dict as is_typed_dict
from toolrail._signature.type_forms import is_union as is_union
from toolrail._signature.type_forms import label_of as label_of
from toolrail._signature.type_forms import without_metadata as without_metadata
