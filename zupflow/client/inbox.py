"""The client resources for the operator inbox."""

from zupflow.client.operations import (
    NO_CONTENT,
    ApiResource,
    M,
    define_call,
    define_download,
    define_list,
)
from zupflow.core.inbox import records
from zupflow.core.inbox.records import InboxEntry, Note, Queue, SavedReply
from zupflow.core.records import Page, PageQuery

_DOWNLOAD_ROUTE = "GET W/conversations/{id}/messages/{id}/files/{id}/download"


class InboxResource(ApiResource[M]):
    list = define_list("GET W/inbox", InboxEntry, records.InboxQuery)
    get = define_call("GET W/inbox/{id}", InboxEntry).by_id()
    summary = define_call("GET W/inbox-summary", records.InboxSummary)
    claim = define_call("POST W/inbox/{id}/claim", InboxEntry).by_id()
    claim_next = define_call("POST W/inbox-claims", InboxEntry, records.NextClaim)
    assign = define_call("POST W/inbox/{id}/assign", InboxEntry, records.AssignmentChange).by_id()
    mark_read = define_call("POST W/inbox/{id}/read", NO_CONTENT).by_id()
    handoffs = define_call("GET W/inbox/{id}/handoffs", Page[records.PendingHandoff]).by_id()
    download = define_download(_DOWNLOAD_ROUTE).by_id().by_id().by_id()


class NotesResource(ApiResource[M]):
    create = define_call("POST W/conversations/{id}/notes", Note, records.NewNote).by_id()
    list = define_list("GET W/conversations/{id}/notes", Note, PageQuery).by_id()
    delete = define_call("DELETE W/conversations/{id}/notes/{id}", NO_CONTENT).by_id().by_id()


class QueuesResource(ApiResource[M]):
    create = define_call("POST W/queues", Queue, records.NewQueue)
    list = define_list("GET W/queues", Queue, PageQuery)
    get = define_call("GET W/queues/{id}", Queue).by_id()
    update = define_call("PATCH W/queues/{id}", Queue, records.QueueChange).by_id()
    delete = define_call("DELETE W/queues/{id}", NO_CONTENT).by_id()


class SavedRepliesResource(ApiResource[M]):
    create = define_call("POST W/saved-replies", SavedReply, records.NewSavedReply)
    list = define_list("GET W/saved-replies", SavedReply, PageQuery)
    get = define_call("GET W/saved-replies/{id}", SavedReply).by_id()
    update = define_call("PATCH W/saved-replies/{id}", SavedReply, records.SavedReplyChange).by_id()
    delete = define_call("DELETE W/saved-replies/{id}", NO_CONTENT).by_id()
