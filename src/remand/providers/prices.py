"""What a call costs: by the owner's price, or else by the list in genai-prices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import genai_prices
from genai_prices.types import ModelPrice, TieredPrices

from remand.errors import ConfigError
from remand.values import items


class TokenCounts(NamedTuple):
    """`input` includes the tokens that were read from the prompt cache or written to it."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


class Rates(NamedTuple):
    """US dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost(self, tokens: TokenCounts) -> float:
        uncached = tokens.input - tokens.cache_read - tokens.cache_write
        cached = tokens.cache_read * self.cache_read + tokens.cache_write * self.cache_write
        return (uncached * self.input + cached + tokens.output * self.output) / 1e6


class Pricing:
    """The price of one model. `provider_id` is the vendor's name in genai-prices."""

    def __init__(self, provider_id: str, model_id: str, price: Sequence[float] | None) -> None:
        self._provider_id = provider_id
        self._model_id = model_id
        self._price = None if price is None else _valid_price(price)
        self._listed = True
        self._rates: Rates | None = None  # kept where the price is that simple, since a lookup is slow
        self._first_tier = math.inf  # the input tokens past which other rates apply

    def cost(self, tokens: TokenCounts) -> float | None:
        if tokens.cache_read + tokens.cache_write > tokens.input:  # counts that contradict each other
            return None
        if self._price and not self._rates:
            self._rates = self._owners_rates(self._price)
        if self._rates and tokens.input <= self._first_tier:
            return self._rates.cost(tokens)
        bill = self._look_up(tokens)
        if bill is None:
            return None
        if _depends_on_tokens_alone(bill.model.prices):
            self._first_tier = _first_tier(bill.model.prices)
            self._rates = _base_rates(bill.model.prices)
        return float(bill.total_price)

    def _owners_rates(self, price: tuple[float, ...]) -> Rates:
        """Cached tokens that the owner gave no price for keep the list's discount, if there is one."""
        bill = self._look_up(TokenCounts(1, 1))
        listed = _base_rates(bill.model_price) if bill else None
        read_share = write_share = 1.0
        if listed and listed.input:
            read_share, write_share = listed.cache_read / listed.input, listed.cache_write / listed.input
        defaults = (price[0], price[1], price[0] * read_share, price[0] * write_share)
        return Rates(*price, *defaults[len(price) :])

    def _look_up(self, tokens: TokenCounts) -> Any:
        if not self._listed:
            return None
        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read or None,
            cache_write_tokens=tokens.cache_write or None,
        )
        try:
            return genai_prices.calc_price(usage, self._model_id, provider_id=self._provider_id)
        except LookupError:
            self._listed = False
            return None


def _valid_price(price: Any) -> tuple[float, ...]:
    rates = tuple(items(price))
    are_amounts = all(isinstance(rate, int | float) and 0 <= rate < math.inf for rate in rates)
    if not (are_amounts and 2 <= len(rates) <= 4):
        raise ConfigError(
            "price must be two numbers, USD per million tokens in and out, and may go on with cache reads "
            f"and cache writes; not {price!r}"
        )
    return rates


def _listed_rates(prices: ModelPrice) -> list[Any]:
    return [prices.input_mtok, prices.output_mtok, prices.cache_read_mtok, prices.cache_write_mtok]


def _depends_on_tokens_alone(prices: Any) -> bool:
    """Whether a price has no dates and no fee per request."""
    return isinstance(prices, ModelPrice) and not prices.requests_kcount


def _first_tier(prices: ModelPrice) -> float:
    tiered = [rate for rate in _listed_rates(prices) if isinstance(rate, TieredPrices)]
    return min((tier.start for rate in tiered for tier in rate.tiers), default=math.inf)


def _base_rates(prices: ModelPrice) -> Rates:
    """Cached tokens that have no price of their own cost as much as other input."""
    base = [rate.base if isinstance(rate, TieredPrices) else rate for rate in _listed_rates(prices)]
    input_rate, output_rate = (float(rate or 0) for rate in base[:2])
    cache_read, cache_write = (input_rate if rate is None else float(rate) for rate in base[2:])
    return Rates(input_rate, output_rate, cache_read, cache_write)
