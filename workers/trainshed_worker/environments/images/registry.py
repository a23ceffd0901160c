"""Asks a registry about an image and fetches it, through skopeo, with the rights of the job's user."""

import hashlib
import json
import platform
import time
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from trainshed import outbound
from trainshed.domain.errors import JobFailure
from trainshed.domain.image_references import DIGEST, ImageReference
from trainshed.runtimes import programs
from trainshed.settings import CERTIFICATE_VARIABLES, variables_for_jobs
from trainshed_worker.context import RankContext
from trainshed_worker.environments import variables
from trainshed_worker.environments.images import messages, tools
from trainshed_worker.environments.images.gate import Gate
from trainshed_worker.reporting.masking import Mask

_TRIES = 5
_LOOK_EVERY_SECONDS = 0.1
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
PLATFORM = f"linux/{_ARCHITECTURES.get(platform.machine(), platform.machine())}"


class _Platform(BaseModel):
    os: str = "unknown"
    architecture: str = "unknown"
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


class _Descriptor(BaseModel):
    digest: str = Field(pattern=f"^{DIGEST.pattern}$")
    size: int = Field(ge=0)
    platform: _Platform = _Platform()


class _Manifest(BaseModel):
    """Either an index of one manifest for each platform, or one of those."""

    manifests: list[_Descriptor] | None = None
    layers: list[_Descriptor] | None = None


class _Process(BaseModel):
    env: list[str] | None = Field(default=None, alias="Env")
    working_directory: str | None = Field(default=None, alias="WorkingDir", pattern=r"^(/[^\x00]*)?$")


class _Configuration(_Platform):
    config: _Process | None = None


_Document = TypeVar("_Document", bound=BaseModel)


@dataclass(frozen=True)
class Build:
    """What an image holds for this machine's platform."""

    digest: str
    size: int
    """Of its layers, as they are sent."""
    env: dict[str, str]
    working_directory: str | None


class Registry:
    def __init__(self, context: RankContext, image: ImageReference, login: str | None) -> None:
        self._context, self._image, self._login = context, image, login
        self._deadline = time.monotonic() + context.limits.import_timeout_seconds
        self._scratch = context.workspace.private / "registry"
        self._scratch.mkdir(mode=0o700)
        # In a file, since any user of the machine can read a program's arguments.
        self._logins = self._scratch / "auth.json"
        self._logins.write_text(
            json.dumps({"auths": {image.registry: _auth(login)} if login is not None else {}})
        )

    def resolve(self) -> str:
        """The digest that the image's name stands for now. It also proves that this user may pull it."""
        return _digest(self._manifest(self._image))

    def find_build(self, digest: str) -> Build:
        manifest = self._parse(_Manifest, self._manifest(self._image.at(digest)))
        if manifest.manifests is not None:
            ours = [each for each in manifest.manifests if str(each.platform) == PLATFORM]
            if not ours:
                # Attestations are listed too, as unknown/unknown.
                offered = {str(each.platform) for each in manifest.manifests} - {str(_Platform())}
                raise messages.wrong_platform(self._image, offered or ["no platform"], PLATFORM)
            digest = min(ours, key=lambda each: each.platform.variant).digest
            manifest = self._parse(_Manifest, self._manifest(self._image.at(digest)))
        if manifest.layers is None:
            raise messages.unusable(self._image, "its manifest is neither OCI's nor Docker's schema 2.")
        configuration = self._parse(_Configuration, self._inspect(self._image.at(digest), "--config"))
        if str(configuration) == str(_Platform()):
            raise messages.unusable(self._image, "it is another kind of artifact, such as a Helm chart.")
        if str(configuration) != PLATFORM:
            raise messages.wrong_platform(self._image, [str(configuration)], PLATFORM)
        process = configuration.config or _Process()
        pairs = (each.partition("=") for each in process.env or ())
        # A NUL would end one of bubblewrap's options, and begin another.
        env = {name: value for name, _, value in pairs if name and "\0" not in name + value}
        return Build(digest, sum(layer.size for layer in manifest.layers), env, process.working_directory)

    def download(self, build: Build, layout: Path, tag: str, meanwhile: Callable[[], None]) -> None:
        """Into an OCI layout, with its layers in gzip, since umoci reads zstd only from version 0.5 on."""
        options = [f"--src-tls-verify={self._verifies}", "--dest-compress-format=gzip", "--remove-signatures"]
        places = [f"docker://{self._image.at(build.digest)}", f"oci:/proc/self/cwd/layout:{tag}"]
        # skopeo would end the layout's path at a colon, so it gets there by a link.
        (self._scratch / "layout").symlink_to(layout)
        self._skopeo(["copy", "--quiet", *options, *places], [layout], meanwhile)

    @property
    def _verifies(self) -> str:
        insecure = self._context.limits.insecure_registries
        return json.dumps(not (self._image.loopback_address or self._image.registry in insecure))

    def _manifest(self, image: ImageReference) -> bytes:
        """An old skopeo does not check that it got what a digest names."""
        content = self._inspect(image)
        if image.digest not in (None, _digest(content)):
            raise messages.wrong_content(image)
        return content

    def _parse(self, kind: type[_Document], content: bytes) -> _Document:
        try:
            return kind.model_validate_json(content)
        except ValidationError:
            raise messages.unusable(self._image, "the registry's description of it is malformed.") from None

    def _inspect(self, image: ImageReference, *options: str) -> bytes:
        return self._skopeo(
            ["inspect", "--raw", *options, f"--tls-verify={self._verifies}", f"docker://{image}"]
        )

    def _skopeo(
        self,
        arguments: Sequence[str],
        writable: Sequence[Path] = (),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> bytes:
        def watch() -> None:
            self._check()
            meanwhile()

        def announce(state: RetryCallState) -> None:
            tools.say(self._context, f"{state.outcome and state.outcome.exception()} Trying again.")

        retrying = Retrying(
            retry=retry_if_exception_type(messages.PullInterrupted),
            stop=stop_after_attempt(_TRIES),
            wait=wait_exponential(multiplier=self._context.limits.retry_backoff_seconds),
            before_sleep=announce,
            sleep=self._pause,
            reraise=True,
        )
        return retrying(self._try, arguments, writable, watch)

    def _try(self, arguments: Sequence[str], writable: Sequence[Path], watch: Callable[[], None]) -> bytes:
        context, image = self._context, self._image
        skopeo = programs.skopeo(context.settings)
        machine = variables_for_jobs(context.settings)
        trust = {name: machine[name] for name in CERTIFICATE_VARIABLES if name in machine}
        with Gate(self._scratch, context.limits.allowed_networks, image.loopback_address) as gate:
            # The policy is about signatures, and without this flag skopeo needs a file that says "none".
            failed, stdout, stderr = tools.run(
                context,
                gate.argv([str(skopeo), "--insecure-policy", "--tmpdir=/tmp", *arguments]),
                self._scratch,
                env={**trust, **gate.variables, "REGISTRY_AUTH_FILE": str(self._logins)},
                readable=[skopeo, *gate.readable, *variables.certificate_paths(trust)],
                writable=writable,
                meanwhile=watch,
            )
        if not failed:
            return stdout
        if isinstance(gate.failure, outbound.AddressRefused):
            raise JobFailure(gate.failure.code, f"The image {image} cannot be pulled: {gate.failure}")
        if gate.failure:
            raise messages.PullInterrupted(image, gate.failure.message)
        secrets = [self._login.partition(":")[2], _auth(self._login)["auth"]] if self._login else []
        raise messages.from_skopeo(image, Mask(secrets).in_text(stderr), self._login is not None)

    def _check(self) -> None:
        self._context.control.check()
        if time.monotonic() > self._deadline:
            raise JobFailure(
                "image_pull_failed",
                f"Pulling {self._image} took longer than TRAINSHED_IMPORT_TIMEOUT_SECONDS.",
            )

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self._check()
            time.sleep(_LOOK_EVERY_SECONDS)


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _auth(login: str) -> dict[str, str]:
    """A secret that was set from a file or by `echo` ends in a line break, which no password does."""
    login = login.strip("\r\n")
    user, _, password = login.partition(":")
    if not (user and password):
        raise messages.malformed_login()
    return {"auth": b64encode(login.encode()).decode()}
