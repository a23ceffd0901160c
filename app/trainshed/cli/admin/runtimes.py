"""`trainshed runtimes`"""

from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer(help="The programs that trainers run.", no_args_is_help=True)


class Runtime(StrEnum):
    CAFFE = "caffe"
    VW = "vw"
    LDA = "lda"


@app.command()
def install(name: Annotated[Runtime, typer.Argument(metavar="NAME", help="caffe, vw or lda.")]) -> None:
    """Fetch a runtime now, so that the first job need not wait for it, and print where it is."""
    from trainshed.runtimes import caffe, pinned
    from trainshed.settings import Settings, load

    settings = load(Settings)
    match name:
        case Runtime.CAFFE:
            caffe.schema(settings)
            typer.echo(caffe.prefix(settings))
        case Runtime.VW | Runtime.LDA:
            typer.echo(pinned.prefix(settings, name))
