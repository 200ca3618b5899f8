"""The client resource for broadcasts."""

from zupflow.client.operations import NO_CONTENT, ApiResource, M, define_call, define_list
from zupflow.core.broadcasts import records
from zupflow.core.broadcasts.recipients import BroadcastRecipient, RecipientQuery
from zupflow.core.broadcasts.records import Broadcast


class BroadcastsResource(ApiResource[M]):
    create = define_call("POST W/broadcasts", Broadcast, records.NewBroadcast)
    preview = define_call(
        "POST W/broadcasts/preview", records.BroadcastPreview, records.NewBroadcast
    )
    send_test = define_call("POST W/broadcasts/test", Broadcast, records.NewTestBroadcast)
    list = define_list("GET W/broadcasts", Broadcast, records.BroadcastQuery)
    get = define_call("GET W/broadcasts/{id}", Broadcast).by_id()
    recipients = define_list(
        "GET W/broadcasts/{id}/recipients", BroadcastRecipient, RecipientQuery
    ).by_id()
    update = define_call("PATCH W/broadcasts/{id}", Broadcast, records.BroadcastChange).by_id()
    pause = define_call("POST W/broadcasts/{id}/pause", Broadcast).by_id()
    resume = define_call("POST W/broadcasts/{id}/resume", Broadcast).by_id()
    cancel = define_call("POST W/broadcasts/{id}/cancel", Broadcast).by_id()
    delete = define_call("DELETE W/broadcasts/{id}", NO_CONTENT).by_id()
