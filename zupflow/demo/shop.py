"""The demo's tools. Refunds are not deduplicated, so a repeated call would be visible."""

from typing import Any


class Shop:
    """An in-memory shop with one order."""

    def __init__(self) -> None:
        self.orders = {"1042": {"item": "Blue teapot", "paid": 39.0, "status": "delivered"}}
        self.refunds: list[tuple[str, float]] = []

    def look_up_order(self, order_id: str) -> dict[str, Any]:
        """Find an order by its number."""
        return {"order_id": order_id, **self.orders.get(order_id, {"status": "unknown"})}

    def refund_order(self, order_id: str, amount: float) -> dict[str, Any]:
        """Pay an order's money back to the customer."""
        self.refunds.append((order_id, amount))
        return {"order_id": order_id, "refunded": amount, "receipt": f"R-{len(self.refunds)}"}
