import pytest

from trainshed.domain.webhooks import signed_headers, signing_key

# What the `standardwebhooks` package computes for the same message.
SIGNATURES = {
    "whsec_dHdlbnR5LWZpdmUgYnl0ZXMgb2Yga2V5IQ==": "v1,DMtm++3ViIAOBsKOnyRcAphZwTepalB59nnZWkFWmoQ=",
    "whsec_dHdlbnR5LWZpdmUgYnl0ZXMgb2Yga2V5IQ": "v1,DMtm++3ViIAOBsKOnyRcAphZwTepalB59nnZWkFWmoQ=",
    "plain secret": "v1,TVAhPxj0NRbFOO1XDrdtobtIPwUt2Vy+uMBdGcdQRcA=",
}


@pytest.mark.parametrize("secret", SIGNATURES)
def test_a_signature_is_that_of_the_standard(secret):
    assert signed_headers(secret, "msg_job_1", 1700000000, '{"name":"é"}'.encode()) == {
        "webhook-id": "msg_job_1",
        "webhook-timestamp": "1700000000",
        "webhook-signature": SIGNATURES[secret],
    }


@pytest.mark.parametrize("secret", ["whsec_", "whsec_not base64", "whsec_abcde", "whsec_äöüß"])
def test_a_secret_that_only_looks_standard_is_refused(secret):
    with pytest.raises(ValueError, match="must be base64"):
        signing_key(secret)
