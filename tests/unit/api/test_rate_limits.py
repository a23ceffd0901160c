import pytest

from trainshed.api.http.rate_limits import BURST_SECONDS, RateLimited, RateLimiter


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def admitted(limiter, token, tries=1000):
    for count in range(tries):
        try:
            limiter.admit(token)
        except RateLimited:
            return count
    return tries


def test_a_token_gets_a_burst_and_then_the_rate_however_often_it_is_refused():
    limiter = RateLimiter(8, clock := Clock())
    assert [admitted(limiter, token) for token in "aab"] == [8 * BURST_SECONDS, 0, 8 * BURST_SECONDS]
    for clock.now in range(1, 20):
        assert admitted(limiter, "a") == 8
    clock.now += 3600
    assert admitted(limiter, "a") == 8 * BURST_SECONDS


@pytest.mark.parametrize("per_second", [0.01, 0.5, 3, 100])
def test_waiting_as_long_as_a_refusal_says_is_enough(per_second):
    limiter = RateLimiter(per_second, clock := Clock())
    assert admitted(limiter, "a") >= 1
    with pytest.raises(RateLimited) as raised:
        limiter.admit("a")
    clock.now += raised.value.retry_after
    assert admitted(limiter, "a") >= 1


def test_zero_is_no_limit():
    assert admitted(RateLimiter(0, Clock()), "a") == 1000
