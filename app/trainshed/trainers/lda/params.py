"""The `params` of an LDA job, under gensim's names."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from trainshed.domain.errors import InvalidInput

MAX_TOPICS = 10_000
FILTERS = ("no_below", "no_above", "keep_n")
"""The options of `Dictionary.filter_extremes`."""

_OWNED = {
    **dict.fromkeys(("distributed", "ns_conf", "workers"), "set the job's `nodes` instead"),
    "corpus": "the corpus is the dataset's `train` split",
    "id2word": "upload the dictionary as text, and name it in `spec.dictionary_datafile_id`",
    "batch": "set `update_every` to 0 for batch training",
}
_PRIOR_FORMS = {
    "alpha": 'should be "symmetric", "asymmetric", "auto", a number above 0, or a list with one a topic',
    "eta": 'should be "symmetric", "auto" or a number above 0',
}


def _whole(value: object) -> object:
    """JSON has one kind of number, and search tools send 20.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_whole)]
Positive = Annotated[int, Field(ge=1, lt=2**32), BeforeValidator(_whole)]
Prior = Annotated[float, Field(gt=0)]


class LdaParams(BaseModel):
    """The defaults are gensim's, except where a comment says why not."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    num_topics: Annotated[int, Field(ge=1, le=MAX_TOPICS), BeforeValidator(_whole)] = 100
    passes: Positive = 1
    chunksize: Positive = 2000
    update_every: Count = 1
    iterations: Positive = 50
    gamma_threshold: float = Field(default=0.001, ge=0)
    alpha: Literal["symmetric", "asymmetric", "auto"] | Prior | list[Prior] | None = "symmetric"
    eta: Literal["symmetric", "auto"] | Prior | None = None
    decay: float = Field(default=0.5, ge=0, le=1)
    offset: float = Field(default=1.0, ge=1)  # below 1, an update would weigh more than everything
    minimum_probability: float = Field(default=0.01, ge=0, le=1)
    minimum_phi_value: float = Field(default=0.01, ge=0)
    per_word_topics: bool = False
    eval_every: Count | None = 1  # in passes, which are the steps of the job's metrics
    random_state: Count = 0  # every rank and every attempt must draw the same numbers
    dtype: Literal["float32", "float64"] = "float64"  # in float32, the order of a sum shows in the topics

    # No word is dropped for its frequency unless the user asks.
    no_below: Count = 1
    no_above: float = Field(default=1.0, gt=0, le=1)
    keep_n: Positive | None = 100_000


def read_params(params: Mapping[str, JsonValue]) -> LdaParams:
    try:
        return LdaParams.model_validate(params)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])
        cause = _unknown(name) if error["type"] == "extra_forbidden" else _PRIOR_FORMS.get(name, error["msg"])
        raise InvalidInput(f"params.{name}", cause) from None


def _unknown(name: str) -> str:
    if name in _OWNED:
        return _OWNED[name]
    close = get_close_matches(name, LdaParams.model_fields, n=1)
    advice = f"did you mean `{close[0]}`?" if close else f"they are {', '.join(LdaParams.model_fields)}"
    return f"not a param of the lda trainer; {advice}"
