"""The Prometheus metrics route."""

import hmac

from quart import Response, request

from zupflow.api.framework.routing import Routes, get_bearer_token
from zupflow.services import metrics
from zupflow.services.context import Services
from zupflow.services.tenancy import access

routes = Routes("metrics")


@routes.get("/metrics", role=None)
async def get_metrics(services: Services) -> Response:
    """Return metrics in the Prometheus text format.

    `ZUPFLOW_METRICS_TOKEN` reads all metrics, and an API key reads those of its environment.
    """
    bearer, token = get_bearer_token(request), services.settings.metrics_token
    if bearer and token and hmac.compare_digest(bearer.encode(), token.encode()):
        environment = None
    else:
        key = await access.authenticate_api_key(services, bearer)
        caller = await access.authorize_principal(
            services, key, "viewer", organization_id=key.organization_id
        )
        environment = caller.scope
    text = await metrics.render_metrics(services, environment)
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")
