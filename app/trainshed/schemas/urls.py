from typing import Annotated

from pydantic import AfterValidator, Field

from trainshed.domain.addresses import parse_url
from trainshed.domain.fields import Storable

WebUrl = Annotated[
    str, Field(min_length=1, max_length=16_000), Storable, AfterValidator(lambda text: str(parse_url(text)))
]
