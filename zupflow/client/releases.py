"""Client resources for agents' drafts and rollouts, and for feedback on runs."""

from zupflow.client.operations import NO_CONTENT, ApiResource, M, define_call, define_list
from zupflow.core.agents.records import Agent, AgentChange
from zupflow.core.agents.releases import (
    AgentDraft,
    DraftPublication,
    RolloutChange,
    VersionResults,
)
from zupflow.core.feedback import Feedback, FeedbackQuery, NewFeedback
from zupflow.core.records import PageQuery


class AgentDraftsResource(ApiResource[M]):
    get = define_call("GET O|W/agents/{id}/draft", AgentDraft).by_id()
    update = define_call("PATCH O|W/agents/{id}/draft", AgentDraft, AgentChange).by_id()
    delete = define_call("DELETE O|W/agents/{id}/draft", NO_CONTENT).by_id()
    publish = define_call("POST O|W/agents/{id}/publish", Agent, DraftPublication).by_id()
    roll_out = define_call("POST O|W/agents/{id}/rollout", Agent, RolloutChange).by_id()
    list_results = define_list("GET O|W/agents/{id}/results", VersionResults, PageQuery).by_id()


class FeedbackResource(ApiResource[M]):
    create = define_call("POST W/runs/{id}/feedback", Feedback, NewFeedback).by_id()
    list_for_run = define_list("GET W/runs/{id}/feedback", Feedback, PageQuery).by_id()
    list = define_list("GET O|W/feedback", Feedback, FeedbackQuery)
    get = define_call("GET W/feedback/{id}", Feedback).by_id()
    delete = define_call("DELETE W/feedback/{id}", NO_CONTENT).by_id()
