"""Client resources for configuration: models, apps, agents, flows and connections."""

from zupflow.client.operations import (
    NO_CONTENT,
    ApiResource,
    M,
    define_call,
    define_download,
    define_list,
)
from zupflow.core import checks, schedules
from zupflow.core.agents import memories, models
from zupflow.core.agents.memories import Memory
from zupflow.core.agents.models import Model, ModelConnection
from zupflow.core.agents.records import (
    Agent,
    AgentChange,
    Grant,
    GrantChange,
    NewAgent,
    NewGrant,
    Rollback,
)
from zupflow.core.chat import connections, provisioning
from zupflow.core.chat.connection_warnings import ConnectionWarning
from zupflow.core.chat.connections import Connection
from zupflow.core.chat.message_templates import TemplateDefinition
from zupflow.core.chat.providers import ChannelProviderSpec
from zupflow.core.chat.provisioning import ChannelApp, ChannelTeam
from zupflow.core.chat.web_chat import ChatToken, NewChatToken
from zupflow.core.flows.analytics import (
    AnalyticsQuery,
    AnswerFilter,
    AnswerQuery,
    FlowAnalytics,
    FlowAnswers,
)
from zupflow.core.flows.forms import NodeType
from zupflow.core.flows.records import (
    Checked,
    Flow,
    FlowChange,
    FlowCredential,
    FlowVersion,
    NewFlow,
    NewFlowCredential,
    VersionSummary,
)
from zupflow.core.flows.scripts import FlowTestResult
from zupflow.core.flows.simulation import NewPreview, Preview
from zupflow.core.openapi.operations import AppDocument, AppOperation, AppOperationQuery
from zupflow.core.policy import ToolLevelsChange, ToolPolicy
from zupflow.core.records import Page, PageQuery
from zupflow.core.schedules import Schedule
from zupflow.core.tenancy.controls import Pause
from zupflow.core.tools import apps, connect
from zupflow.core.tools.apps import App, Installation, Tool


class ModelConnectionsResource(ApiResource[M]):
    create = define_call("POST O/model-connections", ModelConnection, models.NewModelConnection)
    list = define_list("GET O/model-connections", ModelConnection, PageQuery)
    get = define_call("GET O/model-connections/{id}", ModelConnection).by_id()
    update = define_call(
        "PATCH O/model-connections/{id}", ModelConnection, models.ModelConnectionChange
    ).by_id()
    delete = define_call("DELETE O/model-connections/{id}", NO_CONTENT).by_id()
    available = define_call(
        "GET O/model-connections/{id}/models", Page[models.AvailableModel]
    ).by_id()


class ModelsResource(ApiResource[M]):
    create = define_call("POST O/models", Model, models.NewModel)
    list = define_list("GET O/models", Model, PageQuery)
    get = define_call("GET O/models/{id}", Model).by_id()
    update = define_call("PATCH O/models/{id}", Model, models.ModelChange).by_id()
    delete = define_call("DELETE O/models/{id}", NO_CONTENT).by_id()


class AppsResource(ApiResource[M]):
    create = define_call("POST O/apps", App, apps.NewApp)
    list = define_list("GET O/apps", App, PageQuery)
    get = define_call("GET O/apps/{id}", App).by_id()
    update = define_call("PATCH O/apps/{id}", App, apps.AppChange).by_id()
    delete = define_call("DELETE O/apps/{id}", NO_CONTENT).by_id()
    tools = define_list("GET O/apps/{id}/tools", Tool, PageQuery).by_id()
    operations = define_list("GET O/apps/{id}/operations", AppOperation, AppOperationQuery).by_id()
    document = define_call("GET O/apps/{id}/document", AppDocument).by_id()
    review = define_call("POST O/apps/{id}/tool-reviews", Tool, apps.ToolReview).by_id()
    levels = define_call("GET O/apps/{id}/tool-levels", ToolPolicy).by_id()
    set_levels = define_call("PATCH O/apps/{id}/tool-levels", ToolPolicy, ToolLevelsChange).by_id()
    pause = define_call("POST O/apps/{id}/pause", Pause).by_id()
    resume = define_call("POST O/apps/{id}/resume", NO_CONTENT).by_id()
    oauth_client = define_call("GET O/apps/{id}/oauth-client", connect.OAuthClient).by_id()
    set_oauth_client = define_call(
        "PUT O/apps/{id}/oauth-client", connect.OAuthClient, connect.NewOAuthClient
    ).by_id()
    delete_oauth_client = define_call("DELETE O/apps/{id}/oauth-client", NO_CONTENT).by_id()


class ConnectLinksResource(ApiResource[M]):
    create = define_call(
        "POST O|W/connect-links", connect.CreatedConnectLink, connect.NewConnectLink
    )
    list = define_list("GET O|W/connect-links", connect.ConnectLink, PageQuery)
    get = define_call("GET O|W/connect-links/{id}", connect.ConnectLink).by_id()
    delete = define_call("DELETE O|W/connect-links/{id}", NO_CONTENT).by_id()
    settings = define_call("GET O/connect", connect.ConnectSettings)
    set_settings = define_call("PUT O/connect", connect.ConnectSettings, connect.ConnectSettings)


class InstallationsResource(ApiResource[M]):
    create = define_call("POST W/installations", Installation, apps.NewInstallation)
    list = define_list("GET O|W/installations", Installation, PageQuery)
    get = define_call("GET O|W/installations/{id}", Installation).by_id()
    update = define_call(
        "PATCH W/installations/{id}", Installation, apps.InstallationChange
    ).by_id()
    delete = define_call("DELETE W/installations/{id}", NO_CONTENT).by_id()
    tools = define_list("GET O|W/installations/{id}/tools", Tool, PageQuery).by_id()
    discover = define_call("POST O|W/installations/{id}/discover", Installation).by_id()


class AgentsResource(ApiResource[M]):
    create = define_call("POST O|W/agents", Agent, NewAgent)
    list = define_list("GET O|W/agents", Agent, PageQuery)
    get = define_call("GET O|W/agents/{id}", Agent).by_id()
    update = define_call("PATCH O|W/agents/{id}", Agent, AgentChange).by_id()
    delete = define_call("DELETE O|W/agents/{id}", NO_CONTENT).by_id()
    versions = define_list("GET O|W/agents/{id}/versions", Agent, PageQuery).by_id()
    roll_back = define_call("POST O|W/agents/{id}/rollback", Agent, Rollback).by_id()


class AgentGrantsResource(ApiResource[M]):
    create = define_call("POST O|W/agents/{id}/grants", Grant, NewGrant).by_id()
    list = define_list("GET O|W/agents/{id}/grants", Grant, PageQuery).by_id()
    get = define_call("GET O|W/agents/{id}/grants/{id}", Grant).by_id().by_id()
    update = define_call("PATCH O|W/agents/{id}/grants/{id}", Grant, GrantChange).by_id().by_id()
    delete = define_call("DELETE O|W/agents/{id}/grants/{id}", NO_CONTENT).by_id().by_id()


class FlowsResource(ApiResource[M]):
    create = define_call("POST O|W/flows", Flow, NewFlow)
    list = define_list("GET O|W/flows", Flow, PageQuery)
    get = define_call("GET O|W/flows/{id}", Flow).by_id()
    update = define_call("PATCH O|W/flows/{id}", Flow, FlowChange).by_id()
    delete = define_call("DELETE O|W/flows/{id}", NO_CONTENT).by_id()
    check = define_call("POST O|W/flows/{id}/check", Checked).by_id()
    preview = define_call("POST O|W/flows/{id}/preview", Preview, NewPreview).by_id()
    test = define_call("POST O|W/flows/{id}/test", Page[FlowTestResult]).by_id()
    list_node_types = define_call("GET O|W/flow-node-types", Page[NodeType])
    analytics = define_call("GET O|W/flows/{id}/analytics", FlowAnalytics, AnalyticsQuery).by_id()
    answers = define_list("GET W/flows/{id}/answers", FlowAnswers, AnswerQuery).by_id()
    download_answers = define_download("GET W/flows/{id}/answers/download", AnswerFilter).by_id()
    publish = define_call("POST O|W/flows/{id}/publish", Flow).by_id()
    roll_back = define_call("POST O|W/flows/{id}/rollback", Flow, Rollback).by_id()
    versions = define_list("GET O|W/flows/{id}/versions", VersionSummary, PageQuery).by_id()
    version = define_call("GET O|W/flows/{id}/versions/{number}", FlowVersion).by_number().by_id()
    set_credential = (
        define_call("PUT O|W/flows/{id}/credentials/{name}", FlowCredential, NewFlowCredential)
        .by_id()
        .by_id()
    )
    delete_credential = (
        define_call("DELETE O|W/flows/{id}/credentials/{name}", NO_CONTENT).by_id().by_id()
    )


class FlowGrantsResource(ApiResource[M]):
    create = define_call("POST O|W/flows/{id}/grants", Grant, NewGrant).by_id()
    list = define_list("GET O|W/flows/{id}/grants", Grant, PageQuery).by_id()
    get = define_call("GET O|W/flows/{id}/grants/{id}", Grant).by_id().by_id()
    update = define_call("PATCH O|W/flows/{id}/grants/{id}", Grant, GrantChange).by_id().by_id()
    delete = define_call("DELETE O|W/flows/{id}/grants/{id}", NO_CONTENT).by_id().by_id()


class ConnectionsResource(ApiResource[M]):
    create = define_call("POST W/connections", Connection, connections.NewConnection)
    list = define_list("GET W/connections", Connection, PageQuery)
    get = define_call("GET W/connections/{id}", Connection).by_id()
    update = define_call(
        "PATCH W/connections/{id}", Connection, connections.ConnectionChange
    ).by_id()
    delete = define_call("DELETE W/connections/{id}", NO_CONTENT).by_id()
    list_providers = define_call("GET W/channel-providers", Page[ChannelProviderSpec])
    list_warnings = define_call("GET W/connections/{id}/warnings", Page[ConnectionWarning]).by_id()
    list_templates = define_call(
        "GET W/connections/{id}/templates", Page[TemplateDefinition]
    ).by_id()
    rotate = define_call("POST W/connections/{id}/rotate", Connection).by_id()
    create_token = define_call("POST W/connections/{id}/tokens", ChatToken, NewChatToken).by_id()


class ChannelTeamsResource(ApiResource[M]):
    create = define_call("POST W/channel-teams", ChannelTeam, provisioning.NewChannelTeam)
    list = define_list("GET W/channel-teams", ChannelTeam, PageQuery)
    get = define_call("GET W/channel-teams/{id}", ChannelTeam).by_id()
    update = define_call(
        "PATCH W/channel-teams/{id}", ChannelTeam, provisioning.ChannelTeamChange
    ).by_id()
    delete = define_call("DELETE W/channel-teams/{id}", NO_CONTENT).by_id()


class ChannelAppsResource(ApiResource[M]):
    create = define_call("POST W/channel-apps", ChannelApp, provisioning.NewChannelApp)
    list = define_list("GET W/channel-apps", ChannelApp, PageQuery)
    get = define_call("GET W/channel-apps/{id}", ChannelApp).by_id()
    update = define_call(
        "PATCH W/channel-apps/{id}", ChannelApp, provisioning.ChannelAppChange
    ).by_id()
    delete = define_call(
        "DELETE W/channel-apps/{id}", NO_CONTENT, provisioning.ChannelAppRemoval
    ).by_id()
    consent = define_call("POST W/channel-apps/{id}/consent", provisioning.Consent).by_id()


class MemoriesResource(ApiResource[M]):
    create = define_call("POST W/memories", Memory, memories.NewMemory)
    list = define_list("GET W/memories", Memory, memories.MemoryQuery)
    get = define_call("GET W/memories/{id}", Memory).by_id()
    update = define_call("PATCH W/memories/{id}", Memory, memories.MemoryChange).by_id()
    delete = define_call("DELETE W/memories/{id}", NO_CONTENT).by_id()


class SchedulesResource(ApiResource[M]):
    create = define_call("POST W/schedules", Schedule, schedules.NewSchedule)
    list = define_list("GET O|W/schedules", Schedule, PageQuery)
    get = define_call("GET W/schedules/{id}", Schedule).by_id()
    update = define_call("PATCH W/schedules/{id}", Schedule, schedules.ScheduleChange).by_id()
    delete = define_call("DELETE W/schedules/{id}", NO_CONTENT).by_id()


class ChecksResource(ApiResource[M]):
    secret = define_call("POST O|W/checks/secret", checks.Verdict, checks.SecretCheck)
    url = define_call("POST O/checks/url", checks.Verdict, checks.UrlCheck)
    connection = define_call("POST W/checks/connection", checks.Verdict, checks.NewConnectionCheck)
    connection_change = define_call(
        "POST W/connections/{id}/check", checks.Verdict, checks.ConnectionChangeCheck
    ).by_id()
