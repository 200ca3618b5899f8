// Generated from /openapi.json by `make generate`. Do not edit.

import { ApiScope, type Paginator, type RequestOptions } from "../scope.js";
import type { Schemas } from "./schemas.js";

export class WorkspaceOperations extends ApiScope {
  /** Return a workspace. Role: any. */
  getWorkspace(options?: RequestOptions): Promise<Schemas["Workspace"]> {
    return this.fetchJson({ method: "GET", path: "", ids: [] }, options);
  }

  /** Update a workspace. A workspace-limited key cannot change `external_id`. Role: developer. */
  updateWorkspace(body: Schemas["WorkspaceChange"], options?: RequestOptions): Promise<Schemas["Workspace"]> {
    return this.fetchJson({ method: "PATCH", path: "", ids: [], json: body }, options);
  }

  /** Delete a workspace and stop its work immediately. Its data is then erased permanently. Role: admin. */
  deleteWorkspace(options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "", ids: [] }, options);
  }

  /** Search the audit log. A workspace-limited key can neither see nor search actors' names. Role: admin. */
  searchAudit(options?: Schemas["search_audit_in_workspace_query"] & RequestOptions): Paginator<Schemas["AuditEntry"]> {
    return this.paginate({ method: "GET", path: "/audit", ids: [] }, options);
  }

  /** Install an app in the workspace. Role: developer. */
  createInstallation(body: Schemas["NewInstallation"], options?: RequestOptions): Promise<Schemas["Installation"]> {
    return this.fetchJson({ method: "POST", path: "/installations", ids: [], json: body }, options);
  }

  /** List app installations. Role: viewer. */
  listInstallations(options?: Schemas["list_installations_in_workspace_query"] & RequestOptions): Paginator<Schemas["Installation"]> {
    return this.paginate({ method: "GET", path: "/installations", ids: [] }, options);
  }

  /** Return an installation and its status. Role: viewer. */
  getInstallation(installationId: string, options?: RequestOptions): Promise<Schemas["Installation"]> {
    return this.fetchJson({ method: "GET", path: "/installations/{installation_id}", ids: [installationId] }, options);
  }

  /** Update the fields of an installation that the body contains. Role: developer. */
  updateInstallation(installationId: string, body: Schemas["InstallationChange"], options?: RequestOptions): Promise<Schemas["Installation"]> {
    return this.fetchJson({ method: "PATCH", path: "/installations/{installation_id}", ids: [installationId], json: body }, options);
  }

  /** Remove an installation from the workspace. Role: developer. */
  deleteInstallation(installationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/installations/{installation_id}", ids: [installationId] }, options);
  }

  /** List the tools that an installation provides. Role: viewer. */
  listInstallationTools(installationId: string, options?: Schemas["list_installation_tools_in_workspace_query"] & RequestOptions): Paginator<Schemas["Tool"]> {
    return this.paginate({ method: "GET", path: "/installations/{installation_id}/tools", ids: [installationId] }, options);
  }

  /** Queue a refresh of the installation's tool list, ahead of the periodic one. Role: developer. */
  discoverTools(installationId: string, options?: RequestOptions): Promise<Schemas["Installation"]> {
    return this.fetchJson({ method: "POST", path: "/installations/{installation_id}/discover", ids: [installationId] }, options);
  }

  /** Create a single-use Connect link. Only this response contains its `url`. Create the link for a shared app under the organization. Role: developer. */
  createConnectLink(body: Schemas["NewConnectLink"], options?: RequestOptions): Promise<Schemas["CreatedConnectLink"]> {
    return this.fetchJson({ method: "POST", path: "/connect-links", ids: [], json: body }, options);
  }

  /** List Connect links, without their URLs. Role: viewer. */
  listConnectLinks(options?: Schemas["list_connect_links_in_workspace_query"] & RequestOptions): Paginator<Schemas["ConnectLink"]> {
    return this.paginate({ method: "GET", path: "/connect-links", ids: [] }, options);
  }

  /** Return a Connect link and its status, without its URL. Role: viewer. */
  getConnectLink(linkId: string, options?: RequestOptions): Promise<Schemas["ConnectLink"]> {
    return this.fetchJson({ method: "GET", path: "/connect-links/{link_id}", ids: [linkId] }, options);
  }

  /** Revoke a Connect link, so that it can no longer be used. Role: developer. */
  revokeConnectLink(linkId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/connect-links/{link_id}", ids: [linkId] }, options);
  }

  /** Create an agent. One that is created under the organization is shared by all workspaces. Role: developer. */
  createAgent(body: Schemas["NewAgent"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents", ids: [], json: body }, options);
  }

  /** List agents. A workspace's list includes the shared ones. Role: viewer. */
  listAgents(options?: Schemas["list_agents_in_workspace_query"] & RequestOptions): Paginator<Schemas["Agent"]> {
    return this.paginate({ method: "GET", path: "/agents", ids: [] }, options);
  }

  /** Return an agent. A workspace-limited key gets empty `instructions` for a shared agent. Role: viewer. */
  getAgent(agentId: string, options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "GET", path: "/agents/{agent_id}", ids: [agentId] }, options);
  }

  /** Update an agent, which creates a new version. Existing runs keep their version. Role: developer. */
  updateAgent(agentId: string, body: Schemas["AgentChange"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "PATCH", path: "/agents/{agent_id}", ids: [agentId], json: body }, options);
  }

  /** Delete an agent. Role: developer. */
  deleteAgent(agentId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/agents/{agent_id}", ids: [agentId] }, options);
  }

  /** List an agent's versions, newest first. Role: viewer. */
  listAgentVersions(agentId: string, options?: Schemas["list_agent_versions_in_workspace_query"] & RequestOptions): Paginator<Schemas["Agent"]> {
    return this.paginate({ method: "GET", path: "/agents/{agent_id}/versions", ids: [agentId] }, options);
  }

  /** Restore the settings and instructions of the agent's earlier `version`. Role: developer. */
  rollBackAgent(agentId: string, body: Schemas["Rollback"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{agent_id}/rollback", ids: [agentId], json: body }, options);
  }

  /** Grant tools of an app to an agent or a flow. Role: developer. */
  createGrant(granteeId: string, body: Schemas["NewGrant"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{grantee_id}/grants", ids: [granteeId], json: body }, options);
  }

  /** List the grants of an agent or a flow. Role: viewer. */
  listGrants(granteeId: string, options?: Schemas["list_grants_in_workspace_query"] & RequestOptions): Paginator<Schemas["Grant"]> {
    return this.paginate({ method: "GET", path: "/agents/{grantee_id}/grants", ids: [granteeId] }, options);
  }

  /** Grant tools of an app to an agent or a flow. Role: developer. */
  createFlowGrant(granteeId: string, body: Schemas["NewGrant"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{grantee_id}/grants", ids: [granteeId], json: body }, options);
  }

  /** List the grants of an agent or a flow. Role: viewer. */
  listFlowGrants(granteeId: string, options?: Schemas["list_flow_grants_in_workspace_query"] & RequestOptions): Paginator<Schemas["Grant"]> {
    return this.paginate({ method: "GET", path: "/flows/{grantee_id}/grants", ids: [granteeId] }, options);
  }

  /** Return a grant. Role: viewer. */
  getGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "GET", path: "/agents/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** Update the fields of a grant that the body contains. Role: developer. */
  updateGrant(granteeId: string, grantId: string, body: Schemas["GrantChange"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "PATCH", path: "/agents/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId], json: body }, options);
  }

  /** Withdraw a grant. Role: developer. */
  deleteGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/agents/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** Return a grant. Role: viewer. */
  getFlowGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** Update the fields of a grant that the body contains. Role: developer. */
  updateFlowGrant(granteeId: string, grantId: string, body: Schemas["GrantChange"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "PATCH", path: "/flows/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId], json: body }, options);
  }

  /** Withdraw a grant. Role: developer. */
  deleteFlowGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/flows/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** Add a private memory for a user. Role: developer. */
  createMemory(body: Schemas["NewMemory"], options?: RequestOptions): Promise<Schemas["Memory"]> {
    return this.fetchJson({ method: "POST", path: "/memories", ids: [], json: body }, options);
  }

  /** List the memories of `user`, or of all users. Role: viewer. */
  listMemories(options?: Schemas["list_memories_in_workspace_query"] & RequestOptions): Paginator<Schemas["Memory"]> {
    return this.paginate({ method: "GET", path: "/memories", ids: [] }, options);
  }

  /** Return a memory. Role: viewer. */
  getMemory(memoryId: string, options?: RequestOptions): Promise<Schemas["Memory"]> {
    return this.fetchJson({ method: "GET", path: "/memories/{memory_id}", ids: [memoryId] }, options);
  }

  /** Replace the text of a memory. Role: developer. */
  updateMemory(memoryId: string, body: Schemas["MemoryChange"], options?: RequestOptions): Promise<Schemas["Memory"]> {
    return this.fetchJson({ method: "PATCH", path: "/memories/{memory_id}", ids: [memoryId], json: body }, options);
  }

  /** Delete a memory. Role: developer. */
  deleteMemory(memoryId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/memories/{memory_id}", ids: [memoryId] }, options);
  }

  /** Start a run. With `Accept: text/event-stream`, the response is the run's event stream. Role: developer. */
  createRun(agentId: string, body: Schemas["NewRun"], options?: Schemas["create_run_in_workspace_query"] & RequestOptions): Promise<Schemas["Run"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{agent_id}/runs", ids: [agentId], json: body }, options);
  }

  /** List the runs that match the query's filters. Role: viewer. */
  listRuns(options?: Schemas["list_runs_in_workspace_query"] & RequestOptions): Paginator<Schemas["Run"]> {
    return this.paginate({ method: "GET", path: "/runs", ids: [] }, options);
  }

  /** Return a run. With `wait`, wait up to that many seconds for it to end or need its caller. Role: viewer. */
  getRun(runId: string, options?: Schemas["get_run_in_workspace_query"] & RequestOptions): Promise<Schemas["Run"]> {
    return this.fetchJson({ method: "GET", path: "/runs/{run_id}", ids: [runId] }, options);
  }

  /** Permanently erase a run, its retry chain and their events. An unfinished run is stopped. Role: developer. */
  deleteRun(runId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/runs/{run_id}", ids: [runId] }, options);
  }

  /** List a run's events. With `Accept: text/event-stream`, stream them after `Last-Event-ID`. Role: viewer. */
  listRunEvents(runId: string, options?: Schemas["list_run_events_in_workspace_query"] & RequestOptions): Paginator<Schemas["Event"]> {
    return this.paginate({ method: "GET", path: "/runs/{run_id}/events", ids: [runId] }, options);
  }

  /** Return what the model was sent in a turn. Turns are numbered from 1. A workspace-limited key gets 403 for the run of a shared agent. Role: viewer. */
  getTurnRequest(runId: string, turn: string, options?: RequestOptions): Promise<Schemas["TurnRequest"]> {
    return this.fetchJson({ method: "GET", path: "/runs/{run_id}/turns/{turn}/request", ids: [runId, turn] }, options);
  }

  /** List the reasons why a run is waiting or lacks tools. The list is empty if there are none. Role: viewer. */
  listRunHoldups(runId: string, options?: RequestOptions): Paginator<Schemas["Holdup"]> {
    return this.paginate({ method: "GET", path: "/runs/{run_id}/holdups", ids: [runId] }, options);
  }

  /** Approve or deny a pending tool call. A workspace-limited key gets 403 for approving a call to a shared app. Role: developer. */
  decideApproval(runId: string, body: Schemas["ApprovalDecision"], options?: Schemas["decide_approval_in_workspace_query"] & RequestOptions): Promise<Schemas["Run"]> {
    return this.fetchJson({ method: "POST", path: "/runs/{run_id}/approvals", ids: [runId], json: body }, options);
  }

  /** Return the result of one of the run's `pending_tool_calls`. Role: developer. */
  submitToolResult(runId: string, body: Schemas["ClientToolResult"], options?: Schemas["submit_tool_result_in_workspace_query"] & RequestOptions): Promise<Schemas["Run"]> {
    return this.fetchJson({ method: "POST", path: "/runs/{run_id}/tool-results", ids: [runId], json: body }, options);
  }

  /** Cancel a run. It ends immediately, or within five seconds if tool calls are in flight. Role: developer. */
  cancelRun(runId: string, options?: Schemas["cancel_run_in_workspace_query"] & RequestOptions): Promise<Schemas["Run"]> {
    return this.fetchJson({ method: "POST", path: "/runs/{run_id}/cancel", ids: [runId] }, options);
  }

  /** Start a run that continues from a failed run's last successful step, and repeats no call. Role: developer. */
  retryRun(runId: string, options?: Schemas["retry_run_in_workspace_query"] & RequestOptions): Promise<Schemas["Run"]> {
    return this.fetchJson({ method: "POST", path: "/runs/{run_id}/retry", ids: [runId] }, options);
  }

  /** Replay an ended run. Its calls get the recorded results, and none is executed. Role: developer. */
  createReplay(runId: string, body: Schemas["NewReplay"], options?: Schemas["create_replay_in_workspace_query"] & RequestOptions): Promise<Schemas["Run"]> {
    return this.fetchJson({ method: "POST", path: "/runs/{run_id}/replays", ids: [runId], json: body }, options);
  }

  /** Create a dataset. One of the organization can have cases from every workspace. Role: developer. */
  createDataset(body: Schemas["NewDataset"], options?: RequestOptions): Promise<Schemas["Dataset"]> {
    return this.fetchJson({ method: "POST", path: "/datasets", ids: [], json: body }, options);
  }

  /** List datasets. A workspace's list has the organization's, unless the key is limited to it. Role: viewer. */
  listDatasets(options?: Schemas["list_datasets_in_workspace_query"] & RequestOptions): Paginator<Schemas["Dataset"]> {
    return this.paginate({ method: "GET", path: "/datasets", ids: [] }, options);
  }

  /** Return a dataset. Role: viewer. */
  getDataset(datasetId: string, options?: RequestOptions): Promise<Schemas["Dataset"]> {
    return this.fetchJson({ method: "GET", path: "/datasets/{dataset_id}", ids: [datasetId] }, options);
  }

  /** Update the fields of a dataset that the body contains. Role: developer. */
  updateDataset(datasetId: string, body: Schemas["DatasetChange"], options?: RequestOptions): Promise<Schemas["Dataset"]> {
    return this.fetchJson({ method: "PATCH", path: "/datasets/{dataset_id}", ids: [datasetId], json: body }, options);
  }

  /** Delete a dataset and its cases. Role: developer. */
  deleteDataset(datasetId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/datasets/{dataset_id}", ids: [datasetId] }, options);
  }

  /** Add a case, either copied from the run `run_id` or declared by `input`. Role: developer. */
  createCase(datasetId: string, body: Schemas["NewCase"], options?: RequestOptions): Promise<Schemas["Case"]> {
    return this.fetchJson({ method: "POST", path: "/datasets/{dataset_id}/cases", ids: [datasetId], json: body }, options);
  }

  /** List a dataset's cases. A workspace does not see those of other workspaces. Role: viewer. */
  listCases(datasetId: string, options?: Schemas["list_cases_in_workspace_query"] & RequestOptions): Paginator<Schemas["Case"]> {
    return this.paginate({ method: "GET", path: "/datasets/{dataset_id}/cases", ids: [datasetId] }, options);
  }

  /** Create or replace cases by name from YAML or JSON Lines. An error imports none. Role: developer. */
  importCases(datasetId: string, body: Schemas["CaseImport"], options?: RequestOptions): Promise<Schemas["ImportCounts"]> {
    return this.fetchJson({ method: "POST", path: "/datasets/{dataset_id}/import", ids: [datasetId], json: body }, options);
  }

  /** Return a case. Role: viewer. */
  getCase(datasetId: string, caseId: string, options?: RequestOptions): Promise<Schemas["Case"]> {
    return this.fetchJson({ method: "GET", path: "/datasets/{dataset_id}/cases/{case_id}", ids: [datasetId, caseId] }, options);
  }

  /** Update the fields of a case that the body contains. Role: developer. */
  updateCase(datasetId: string, caseId: string, body: Schemas["CaseChange"], options?: RequestOptions): Promise<Schemas["Case"]> {
    return this.fetchJson({ method: "PATCH", path: "/datasets/{dataset_id}/cases/{case_id}", ids: [datasetId, caseId], json: body }, options);
  }

  /** Delete a case. Role: developer. */
  deleteCase(datasetId: string, caseId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/datasets/{dataset_id}/cases/{case_id}", ids: [datasetId, caseId] }, options);
  }

  /** Start an evaluation of an agent on a dataset. Its runs are replays, and execute no call. Role: developer. */
  createEvaluation(body: Schemas["NewEvaluation"], options?: RequestOptions): Promise<Schemas["Evaluation"]> {
    return this.fetchJson({ method: "POST", path: "/evaluations", ids: [], json: body }, options);
  }

  /** List the evaluations that were started in this workspace or organization. Role: viewer. */
  listEvaluations(options?: Schemas["list_evaluations_in_workspace_query"] & RequestOptions): Paginator<Schemas["Evaluation"]> {
    return this.paginate({ method: "GET", path: "/evaluations", ids: [] }, options);
  }

  /** Return an evaluation, with its progress and usage. Role: viewer. */
  getEvaluation(evaluationId: string, options?: RequestOptions): Promise<Schemas["Evaluation"]> {
    return this.fetchJson({ method: "GET", path: "/evaluations/{evaluation_id}", ids: [evaluationId] }, options);
  }

  /** Delete an evaluation, and erase its runs and results. Role: developer. */
  deleteEvaluation(evaluationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/evaluations/{evaluation_id}", ids: [evaluationId] }, options);
  }

  /** Compare an evaluation with its baseline, case by case and with a confidence interval. Role: viewer. */
  getEvaluationReport(evaluationId: string, options?: RequestOptions): Promise<Schemas["EvaluationReport"]> {
    return this.fetchJson({ method: "GET", path: "/evaluations/{evaluation_id}/report", ids: [evaluationId] }, options);
  }

  /** List the result of each of an evaluation's runs, with its checks, oldest first. Role: viewer. */
  listEvaluationResults(evaluationId: string, options?: Schemas["list_evaluation_results_in_workspace_query"] & RequestOptions): Paginator<Schemas["EvaluationResult"]> {
    return this.paginate({ method: "GET", path: "/evaluations/{evaluation_id}/results", ids: [evaluationId] }, options);
  }

  /** Cancel an evaluation and its unfinished runs. Role: developer. */
  cancelEvaluation(evaluationId: string, options?: RequestOptions): Promise<Schemas["Evaluation"]> {
    return this.fetchJson({ method: "POST", path: "/evaluations/{evaluation_id}/cancel", ids: [evaluationId] }, options);
  }

  /** Return an agent's draft. Role: viewer. */
  getAgentDraft(agentId: string, options?: RequestOptions): Promise<Schemas["AgentDraft"]> {
    return this.fetchJson({ method: "GET", path: "/agents/{agent_id}/draft", ids: [agentId] }, options);
  }

  /** Create or update an agent's draft, as a new version that live traffic does not use. Role: developer. */
  updateAgentDraft(agentId: string, body: Schemas["AgentChange"], options?: RequestOptions): Promise<Schemas["AgentDraft"]> {
    return this.fetchJson({ method: "PATCH", path: "/agents/{agent_id}/draft", ids: [agentId], json: body }, options);
  }

  /** Discard an agent's draft, and end its rollout. Role: developer. */
  deleteAgentDraft(agentId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/agents/{agent_id}/draft", ids: [agentId] }, options);
  }

  /** Make an agent's draft its live version, and end its rollout. Role: developer. */
  publishAgent(agentId: string, body: Schemas["DraftPublication"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{agent_id}/publish", ids: [agentId], json: body }, options);
  }

  /** Give `percent` of an agent's sessions its current draft. Later edits are not rolled out. Role: developer. */
  setAgentRollout(agentId: string, body: Schemas["RolloutChange"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{agent_id}/rollout", ids: [agentId], json: body }, options);
  }

  /** List the outcomes, feedback and cost of each version of an agent that has run. Role: viewer. */
  listAgentResults(agentId: string, options?: Schemas["list_agent_results_in_workspace_query"] & RequestOptions): Paginator<Schemas["VersionResults"]> {
    return this.paginate({ method: "GET", path: "/agents/{agent_id}/results", ids: [agentId] }, options);
  }

  /** Rate a run. It replaces the same user's earlier rating of that run. Role: developer. */
  createFeedback(runId: string, body: Schemas["NewFeedback"], options?: RequestOptions): Promise<Schemas["Feedback"]> {
    return this.fetchJson({ method: "POST", path: "/runs/{run_id}/feedback", ids: [runId], json: body }, options);
  }

  /** List the ratings of a run. Role: viewer. */
  listRunFeedback(runId: string, options?: Schemas["list_run_feedback_in_workspace_query"] & RequestOptions): Paginator<Schemas["Feedback"]> {
    return this.paginate({ method: "GET", path: "/runs/{run_id}/feedback", ids: [runId] }, options);
  }

  /** List the ratings that match the query's filters. Role: viewer. */
  listFeedback(options?: Schemas["list_feedback_in_workspace_query"] & RequestOptions): Paginator<Schemas["Feedback"]> {
    return this.paginate({ method: "GET", path: "/feedback", ids: [] }, options);
  }

  /** Return a rating. Role: viewer. */
  getFeedback(feedbackId: string, options?: RequestOptions): Promise<Schemas["Feedback"]> {
    return this.fetchJson({ method: "GET", path: "/feedback/{feedback_id}", ids: [feedbackId] }, options);
  }

  /** Withdraw a rating. Role: developer. */
  deleteFeedback(feedbackId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/feedback/{feedback_id}", ids: [feedbackId] }, options);
  }

  /** Store the request body, of up to 50 MB, as a file. Erasing `user` erases the file. Role: operator. */
  uploadFile(content: Blob, options: Schemas["upload_file_in_workspace_query"] & RequestOptions): Promise<Schemas["File"]> {
    return this.fetchJson({ method: "POST", path: "/files", ids: [], content }, options);
  }

  /** List files. Role: viewer. */
  listFiles(options?: Schemas["list_files_in_workspace_query"] & RequestOptions): Paginator<Schemas["File"]> {
    return this.paginate({ method: "GET", path: "/files", ids: [] }, options);
  }

  /** Return the total size of the files, and the limit on it. Role: viewer. */
  getFileUsage(options?: RequestOptions): Promise<Schemas["FileUsage"]> {
    return this.fetchJson({ method: "GET", path: "/file-usage", ids: [] }, options);
  }

  /** Return a file's record. Role: viewer. */
  getFile(fileId: string, options?: RequestOptions): Promise<Schemas["File"]> {
    return this.fetchJson({ method: "GET", path: "/files/{file_id}", ids: [fileId] }, options);
  }

  /** Permanently erase a file. A model is told that the file of an earlier message is deleted. Role: developer. */
  deleteFile(fileId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/files/{file_id}", ids: [fileId] }, options);
  }

  /** Download a file's content as an attachment. Role: viewer. */
  downloadFile(fileId: string, options?: RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/files/{file_id}/download", ids: [fileId] }, options);
  }

  /** Create a knowledge base. One of the organization serves every workspace. Role: developer. */
  createKnowledgeBase(body: Schemas["NewKnowledgeBase"], options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases", ids: [], json: body }, options);
  }

  /** List knowledge bases. A workspace's list includes those of the organization. Role: viewer. */
  listKnowledgeBases(options?: Schemas["list_knowledge_bases_in_workspace_query"] & RequestOptions): Paginator<Schemas["KnowledgeBase"]> {
    return this.paginate({ method: "GET", path: "/knowledge-bases", ids: [] }, options);
  }

  /** Return a knowledge base, with the number of documents in each status. Role: viewer. */
  getKnowledgeBase(baseId: string, options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "GET", path: "/knowledge-bases/{base_id}", ids: [baseId] }, options);
  }

  /** Update the fields that the body contains. A new embedding model reindexes every document. Role: developer. */
  updateKnowledgeBase(baseId: string, body: Schemas["KnowledgeBaseChange"], options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "PATCH", path: "/knowledge-bases/{base_id}", ids: [baseId], json: body }, options);
  }

  /** Permanently erase a knowledge base and its documents. Role: developer. */
  deleteKnowledgeBase(baseId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/knowledge-bases/{base_id}", ids: [baseId] }, options);
  }

  /** Compute every vector again, as is needed if the provider changes the model behind a name. Role: developer. */
  reindexKnowledgeBase(baseId: string, options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/reindex", ids: [baseId] }, options);
  }

  /** Return the passages that best match a query, best first. Role: viewer. */
  searchKnowledgeBase(baseId: string, body: Schemas["SearchRequest"], options?: RequestOptions): Promise<Schemas["SearchResults"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/search", ids: [baseId], json: body }, options);
  }

  /** Index a text, a file, or the page or sitemap at a URL. A repeated `external_id` replaces the document. Its old version is searchable until the new one is ready. Role: developer. */
  createDocument(baseId: string, body: Schemas["NewDocument"], options?: RequestOptions): Promise<Schemas["Document"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/documents", ids: [baseId], json: body }, options);
  }

  /** List the documents of a knowledge base. Role: viewer. */
  listDocuments(baseId: string, options?: Schemas["list_documents_in_workspace_query"] & RequestOptions): Paginator<Schemas["Document"]> {
    return this.paginate({ method: "GET", path: "/knowledge-bases/{base_id}/documents", ids: [baseId] }, options);
  }

  /** Return a document, with its indexing status. Role: viewer. */
  getDocument(baseId: string, documentId: string, options?: RequestOptions): Promise<Schemas["Document"]> {
    return this.fetchJson({ method: "GET", path: "/knowledge-bases/{base_id}/documents/{document_id}", ids: [baseId, documentId] }, options);
  }

  /** Permanently erase a document. A sitemap's pages are erased with it. Role: developer. */
  deleteDocument(baseId: string, documentId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/knowledge-bases/{base_id}/documents/{document_id}", ids: [baseId, documentId] }, options);
  }

  /** List the searchable chunks of a document, in order. Role: viewer. */
  listChunks(baseId: string, documentId: string, options?: Schemas["list_chunks_in_workspace_query"] & RequestOptions): Paginator<Schemas["Chunk"]> {
    return this.paginate({ method: "GET", path: "/knowledge-bases/{base_id}/documents/{document_id}/chunks", ids: [baseId, documentId] }, options);
  }

  /** Read a document's source again: retry a failed document, or refresh a URL now. Role: developer. */
  reindexDocument(baseId: string, documentId: string, options?: RequestOptions): Promise<Schemas["Document"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/documents/{document_id}/reindex", ids: [baseId, documentId] }, options);
  }

  /** Permanently erase the runs, sessions, schedules and chat contacts that have this `user`. Role: developer. */
  deleteUser(user: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/users/{user}", ids: [user] }, options);
  }

  /** The values that a new connection's `provider` can have, with the credentials of each. Role: viewer. */
  listChannelProviders(options?: RequestOptions): Paginator<Schemas["ChannelProviderSpec"]> {
    return this.paginate({ method: "GET", path: "/channel-providers", ids: [] }, options);
  }

  /** Create a chat connection. A bot token is first verified with the provider. Role: developer. */
  createConnection(body: Schemas["NewConnection"], options?: RequestOptions): Promise<Schemas["Connection"]> {
    return this.fetchJson({ method: "POST", path: "/connections", ids: [], json: body }, options);
  }

  /** List the workspace's chat connections. Role: viewer. */
  listConnections(options?: Schemas["list_connections_in_workspace_query"] & RequestOptions): Paginator<Schemas["Connection"]> {
    return this.paginate({ method: "GET", path: "/connections", ids: [] }, options);
  }

  /** Return a chat connection, with its status and public URLs. Role: viewer. */
  getConnection(connectionId: string, options?: RequestOptions): Promise<Schemas["Connection"]> {
    return this.fetchJson({ method: "GET", path: "/connections/{connection_id}", ids: [connectionId] }, options);
  }

  /** Update the fields of a chat connection that the body contains. Role: developer. */
  updateConnection(connectionId: string, body: Schemas["ConnectionChange"], options?: RequestOptions): Promise<Schemas["Connection"]> {
    return this.fetchJson({ method: "PATCH", path: "/connections/{connection_id}", ids: [connectionId], json: body }, options);
  }

  /** Delete a connection, and erase its contacts with their conversations and runs. Role: developer. */
  deleteConnection(connectionId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/connections/{connection_id}", ids: [connectionId] }, options);
  }

  /** List reasons why an `active` connection may not reply, such as an unpublished flow. Role: viewer. */
  listConnectionWarnings(connectionId: string, options?: RequestOptions): Paginator<Schemas["ConnectionWarning"]> {
    return this.paginate({ method: "GET", path: "/connections/{connection_id}/warnings", ids: [connectionId] }, options);
  }

  /** List a WhatsApp connection's message templates, as Meta has them. Others have none. Role: any. */
  listConnectionTemplates(connectionId: string, options?: RequestOptions): Paginator<Schemas["TemplateDefinition"]> {
    return this.paginate({ method: "GET", path: "/connections/{connection_id}/templates", ids: [connectionId] }, options);
  }

  /** Generate a new `webhook_url`. The old one stops working immediately. Role: developer. */
  rotateConnectionWebhook(connectionId: string, options?: RequestOptions): Promise<Schemas["Connection"]> {
    return this.fetchJson({ method: "POST", path: "/connections/{connection_id}/rotate", ids: [connectionId] }, options);
  }

  /** Create a browser token that opens only one user's conversation on a web connection. Role: developer. */
  createChatToken(connectionId: string, body: Schemas["NewChatToken"], options?: RequestOptions): Promise<Schemas["ChatToken"]> {
    return this.fetchJson({ method: "POST", path: "/connections/{connection_id}/tokens", ids: [connectionId], json: body }, options);
  }

  /** Link a team, which consumes the refresh token. Linking it again replaces its tokens. Role: admin. */
  linkChannelTeam(body: Schemas["NewChannelTeam"], options?: RequestOptions): Promise<Schemas["ChannelTeam"]> {
    return this.fetchJson({ method: "POST", path: "/channel-teams", ids: [], json: body }, options);
  }

  /** List the teams that are linked to the workspace. Role: viewer. */
  listChannelTeams(options?: Schemas["list_channel_teams_in_workspace_query"] & RequestOptions): Paginator<Schemas["ChannelTeam"]> {
    return this.paginate({ method: "GET", path: "/channel-teams", ids: [] }, options);
  }

  /** Return a linked team. Role: viewer. */
  getChannelTeam(teamId: string, options?: RequestOptions): Promise<Schemas["ChannelTeam"]> {
    return this.fetchJson({ method: "GET", path: "/channel-teams/{team_id}", ids: [teamId] }, options);
  }

  /** Update the fields of a linked team that the body contains. Role: admin. */
  updateChannelTeam(teamId: string, body: Schemas["ChannelTeamChange"], options?: RequestOptions): Promise<Schemas["ChannelTeam"]> {
    return this.fetchJson({ method: "PATCH", path: "/channel-teams/{team_id}", ids: [teamId], json: body }, options);
  }

  /** Unlink a team from the workspace. Role: admin. */
  unlinkChannelTeam(teamId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/channel-teams/{team_id}", ids: [teamId] }, options);
  }

  /** Create an app at the provider. It is inactive until a user consents to install it. Role: developer. */
  createChannelApp(body: Schemas["NewChannelApp"], options?: RequestOptions): Promise<Schemas["ChannelApp"]> {
    return this.fetchJson({ method: "POST", path: "/channel-apps", ids: [], json: body }, options);
  }

  /** List the workspace's channel apps. Role: viewer. */
  listChannelApps(options?: Schemas["list_channel_apps_in_workspace_query"] & RequestOptions): Paginator<Schemas["ChannelApp"]> {
    return this.paginate({ method: "GET", path: "/channel-apps", ids: [] }, options);
  }

  /** Return a channel app and its status. Role: viewer. */
  getChannelApp(appId: string, options?: RequestOptions): Promise<Schemas["ChannelApp"]> {
    return this.fetchJson({ method: "GET", path: "/channel-apps/{app_id}", ids: [appId] }, options);
  }

  /** Update a channel app. The provider is updated in the background: see `synced` and `error`. Role: developer. */
  updateChannelApp(appId: string, body: Schemas["ChannelAppChange"], options?: RequestOptions): Promise<Schemas["ChannelApp"]> {
    return this.fetchJson({ method: "PATCH", path: "/channel-apps/{app_id}", ids: [appId], json: body }, options);
  }

  /** Delete a channel app. Its connection and conversations are kept. It is also deleted permanently at the provider, unless `keep_at_provider` is true. Role: developer. */
  deleteChannelApp(appId: string, options?: Schemas["delete_channel_app_in_workspace_query"] & RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/channel-apps/{app_id}", ids: [appId] }, options);
  }

  /** Return the URL of the provider's page on which a user installs the app. Role: developer. */
  requestChannelAppConsent(appId: string, options?: RequestOptions): Promise<Schemas["Consent"]> {
    return this.fetchJson({ method: "POST", path: "/channel-apps/{app_id}/consent", ids: [appId] }, options);
  }

  /** List the workspace's chat contacts, or with `segment_id` those that match a segment. Role: any. */
  listContacts(options?: Schemas["list_contacts_in_workspace_query"] & RequestOptions): Paginator<Schemas["Contact"]> {
    return this.paginate({ method: "GET", path: "/contacts", ids: [] }, options);
  }

  /** Return a contact. Role: any. */
  getContact(contactId: string, options?: RequestOptions): Promise<Schemas["Contact"]> {
    return this.fetchJson({ method: "GET", path: "/contacts/{contact_id}", ids: [contactId] }, options);
  }

  /** Update the fields of a contact that the body contains. Role: operator. */
  updateContact(contactId: string, body: Schemas["ContactChange"], options?: RequestOptions): Promise<Schemas["Contact"]> {
    return this.fetchJson({ method: "PATCH", path: "/contacts/{contact_id}", ids: [contactId], json: body }, options);
  }

  /** Erase a contact, their private conversations and messages, and the runs that replied. Role: developer. */
  deleteContact(contactId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/contacts/{contact_id}", ids: [contactId] }, options);
  }

  /** List conversations, most recently active first. Role: any. */
  listConversations(options?: Schemas["list_conversations_in_workspace_query"] & RequestOptions): Paginator<Schemas["Conversation"]> {
    return this.paginate({ method: "GET", path: "/conversations", ids: [] }, options);
  }

  /** Return a conversation. Role: any. */
  getConversation(conversationId: string, options?: RequestOptions): Promise<Schemas["Conversation"]> {
    return this.fetchJson({ method: "GET", path: "/conversations/{conversation_id}", ids: [conversationId] }, options);
  }

  /** Erase a conversation with its transcript, runs and flow sessions. Its contacts are kept. Role: developer. */
  deleteConversation(conversationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/conversations/{conversation_id}", ids: [conversationId] }, options);
  }

  /** List the transcript. To get only new messages, pass the last message's ID as `cursor`. Role: any. */
  listMessages(conversationId: string, options?: Schemas["list_messages_in_workspace_query"] & RequestOptions): Paginator<Schemas["zupflow.core.conversations.ChatMessage"]> {
    return this.paginate({ method: "GET", path: "/conversations/{conversation_id}/messages", ids: [conversationId] }, options);
  }

  /** Send a message as an operator. It is stored before the response, and delivered in order. If `take_over` is true, the contact's messages start no agent or flow for 24 hours. Role: operator. */
  sendMessage(conversationId: string, body: Schemas["NewChatMessage"], options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/conversations/{conversation_id}/messages", ids: [conversationId], json: body }, options);
  }

  /** Stop the conversation's runs and flows. Until release, messages get no automatic reply. Messages are still recorded. A flow that waits in a delay continues after the release. Role: operator. */
  takeOverConversation(conversationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/conversations/{conversation_id}/take-over", ids: [conversationId] }, options);
  }

  /** End a take-over. Agents and flows reply again, starting with the next message. The conversation ceases to wait, and leaves its queue and its assignee. Role: operator. */
  releaseConversation(conversationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/conversations/{conversation_id}/release", ids: [conversationId] }, options);
  }

  /** Create a segment: the contacts for which `condition` is true at the time of use. Role: developer. */
  createSegment(body: Schemas["NewSegment"], options?: RequestOptions): Promise<Schemas["Segment"]> {
    return this.fetchJson({ method: "POST", path: "/segments", ids: [], json: body }, options);
  }

  /** List segments. Role: any. */
  listSegments(options?: Schemas["list_segments_in_workspace_query"] & RequestOptions): Paginator<Schemas["Segment"]> {
    return this.paginate({ method: "GET", path: "/segments", ids: [] }, options);
  }

  /** Count the contacts that match a condition, without saving it. Role: viewer. */
  previewCondition(body: Schemas["ConditionCountRequest"], options?: RequestOptions): Promise<Schemas["SegmentCount"]> {
    return this.fetchJson({ method: "POST", path: "/segments/preview", ids: [], json: body }, options);
  }

  /** Return a segment. Role: any. */
  getSegment(segmentId: string, options?: RequestOptions): Promise<Schemas["Segment"]> {
    return this.fetchJson({ method: "GET", path: "/segments/{segment_id}", ids: [segmentId] }, options);
  }

  /** Update the fields of a segment that the body contains. Role: developer. */
  updateSegment(segmentId: string, body: Schemas["SegmentChange"], options?: RequestOptions): Promise<Schemas["Segment"]> {
    return this.fetchJson({ method: "PATCH", path: "/segments/{segment_id}", ids: [segmentId], json: body }, options);
  }

  /** Delete a segment. Its contacts remain. Role: developer. */
  deleteSegment(segmentId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/segments/{segment_id}", ids: [segmentId] }, options);
  }

  /** Count the contacts that match a segment. Role: viewer. */
  countSegment(segmentId: string, options?: Schemas["count_segment_in_workspace_query"] & RequestOptions): Promise<Schemas["SegmentCount"]> {
    return this.fetchJson({ method: "GET", path: "/segments/{segment_id}/count", ids: [segmentId] }, options);
  }

  /** Create or update contacts from the CSV file in the request body. A repeat is safe. Role: developer. */
  importContacts(content: Blob, options?: Schemas["import_contacts_in_workspace_query"] & RequestOptions): Promise<Schemas["ContactImport"]> {
    return this.fetchJson({ method: "POST", path: "/contact-imports", ids: [], content }, options);
  }

  /** Download contacts as CSV, with one column for each attribute. Role: viewer. */
  downloadContacts(options?: Schemas["download_contacts_in_workspace_query"] & RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/contacts.csv", ids: [] }, options);
  }

  /** Send a text, a flow or a template to a connection's contacts, now or at `send_at`. Role: developer. */
  createBroadcast(body: Schemas["NewBroadcast"], options?: RequestOptions): Promise<Schemas["Broadcast"]> {
    return this.fetchJson({ method: "POST", path: "/broadcasts", ids: [], json: body }, options);
  }

  /** List broadcasts. Role: viewer. */
  listBroadcasts(options?: Schemas["list_broadcasts_in_workspace_query"] & RequestOptions): Paginator<Schemas["Broadcast"]> {
    return this.paginate({ method: "GET", path: "/broadcasts", ids: [] }, options);
  }

  /** Send a broadcast's content to one contact, as a broadcast with `is_test`. Role: developer. */
  sendTestBroadcast(body: Schemas["NewTestBroadcast"], options?: RequestOptions): Promise<Schemas["Broadcast"]> {
    return this.fetchJson({ method: "POST", path: "/broadcasts/test", ids: [], json: body }, options);
  }

  /** Count a broadcast's recipients and render samples of its content. Nothing is sent. Role: viewer. */
  previewBroadcast(body: Schemas["NewBroadcast"], options?: RequestOptions): Promise<Schemas["BroadcastPreview"]> {
    return this.fetchJson({ method: "POST", path: "/broadcasts/preview", ids: [], json: body }, options);
  }

  /** Return a broadcast with its current counts. Role: viewer. */
  getBroadcast(broadcastId: string, options?: RequestOptions): Promise<Schemas["Broadcast"]> {
    return this.fetchJson({ method: "GET", path: "/broadcasts/{broadcast_id}", ids: [broadcastId] }, options);
  }

  /** Update a broadcast. Once it has started, only its name can change. Role: developer. */
  updateBroadcast(broadcastId: string, body: Schemas["BroadcastChange"], options?: RequestOptions): Promise<Schemas["Broadcast"]> {
    return this.fetchJson({ method: "PATCH", path: "/broadcasts/{broadcast_id}", ids: [broadcastId], json: body }, options);
  }

  /** Stop and delete a broadcast. Its messages remain in the contacts' transcripts. Role: developer. */
  deleteBroadcast(broadcastId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/broadcasts/{broadcast_id}", ids: [broadcastId] }, options);
  }

  /** List a broadcast's recipients, each with its status and the reason for it. Role: viewer. */
  listBroadcastRecipients(broadcastId: string, options?: Schemas["list_broadcast_recipients_in_workspace_query"] & RequestOptions): Paginator<Schemas["BroadcastRecipient"]> {
    return this.paginate({ method: "GET", path: "/broadcasts/{broadcast_id}/recipients", ids: [broadcastId] }, options);
  }

  /** Stop sending a broadcast until it is resumed. Role: developer. */
  pauseBroadcast(broadcastId: string, options?: RequestOptions): Promise<Schemas["Broadcast"]> {
    return this.fetchJson({ method: "POST", path: "/broadcasts/{broadcast_id}/pause", ids: [broadcastId] }, options);
  }

  /** Continue a paused broadcast. Role: developer. */
  resumeBroadcast(broadcastId: string, options?: RequestOptions): Promise<Schemas["Broadcast"]> {
    return this.fetchJson({ method: "POST", path: "/broadcasts/{broadcast_id}/resume", ids: [broadcastId] }, options);
  }

  /** End a broadcast. Its remaining recipients receive nothing. Role: developer. */
  cancelBroadcast(broadcastId: string, options?: RequestOptions): Promise<Schemas["Broadcast"]> {
    return this.fetchJson({ method: "POST", path: "/broadcasts/{broadcast_id}/cancel", ids: [broadcastId] }, options);
  }

  /** List conversations, most recent first or, with `status=waiting`, longest-waiting first. `q` searches messages, notes and contacts, newest match first. A page of a search may be short and still have a `next_cursor`. `assignee` is an ID, `me` or `none`. Role: any. */
  listInbox(options?: Schemas["list_inbox_in_workspace_query"] & RequestOptions): Paginator<Schemas["InboxEntry"]> {
    return this.paginate({ method: "GET", path: "/inbox", ids: [] }, options);
  }

  /** Count the conversations that wait for an operator. Each count stops at 100. Role: any. */
  getInboxSummary(options?: RequestOptions): Promise<Schemas["InboxSummary"]> {
    return this.fetchJson({ method: "GET", path: "/inbox-summary", ids: [] }, options);
  }

  /** Assign the longest-waiting unassigned conversation to the caller. 409 if there is none. Role: operator. */
  claimNextConversation(body: Schemas["NextClaim"], options?: RequestOptions): Promise<Schemas["InboxEntry"]> {
    return this.fetchJson({ method: "POST", path: "/inbox-claims", ids: [], json: body }, options);
  }

  /** Return a conversation's inbox entry. Role: any. */
  getInboxEntry(conversationId: string, options?: RequestOptions): Promise<Schemas["InboxEntry"]> {
    return this.fetchJson({ method: "GET", path: "/inbox/{conversation_id}", ids: [conversationId] }, options);
  }

  /** Assign a conversation to the caller. 409 if it is assigned to someone else. Role: operator. */
  claimConversation(conversationId: string, options?: RequestOptions): Promise<Schemas["InboxEntry"]> {
    return this.fetchJson({ method: "POST", path: "/inbox/{conversation_id}/claim", ids: [conversationId] }, options);
  }

  /** Set a conversation's assignee or queue, whoever has it. Null clears a field. Role: operator. */
  assignConversation(conversationId: string, body: Schemas["AssignmentChange"], options?: RequestOptions): Promise<Schemas["InboxEntry"]> {
    return this.fetchJson({ method: "POST", path: "/inbox/{conversation_id}/assign", ids: [conversationId], json: body }, options);
  }

  /** Set a conversation's unread count, which all operators share, to zero. Role: operator. */
  markConversationRead(conversationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/inbox/{conversation_id}/read", ids: [conversationId] }, options);
  }

  /** List the flow sessions that wait for an operator in a conversation. Role: any. */
  listPendingHandoffs(conversationId: string, options?: RequestOptions): Paginator<Schemas["PendingHandoff"]> {
    return this.paginate({ method: "GET", path: "/inbox/{conversation_id}/handoffs", ids: [conversationId] }, options);
  }

  /** Add an internal note, which no contact or model receives. Role: operator. */
  createNote(conversationId: string, body: Schemas["NewNote"], options?: RequestOptions): Promise<Schemas["Note"]> {
    return this.fetchJson({ method: "POST", path: "/conversations/{conversation_id}/notes", ids: [conversationId], json: body }, options);
  }

  /** List a conversation's internal notes, newest first. Role: any. */
  listNotes(conversationId: string, options?: Schemas["list_notes_in_workspace_query"] & RequestOptions): Paginator<Schemas["Note"]> {
    return this.paginate({ method: "GET", path: "/conversations/{conversation_id}/notes", ids: [conversationId] }, options);
  }

  /** Erase a note. Erasing someone else's needs the developer role. Role: operator. */
  deleteNote(conversationId: string, noteId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/conversations/{conversation_id}/notes/{note_id}", ids: [conversationId, noteId] }, options);
  }

  /** Download a file that is attached to a message. Role: any. */
  downloadAttachment(conversationId: string, messageId: string, fileId: string, options?: RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/conversations/{conversation_id}/messages/{message_id}/files/{file_id}/download", ids: [conversationId, messageId, fileId] }, options);
  }

  /** Create a queue, to which operators can move conversations. Role: developer. */
  createQueue(body: Schemas["NewQueue"], options?: RequestOptions): Promise<Schemas["Queue"]> {
    return this.fetchJson({ method: "POST", path: "/queues", ids: [], json: body }, options);
  }

  /** List queues. Role: any. */
  listQueues(options?: Schemas["list_queues_in_workspace_query"] & RequestOptions): Paginator<Schemas["Queue"]> {
    return this.paginate({ method: "GET", path: "/queues", ids: [] }, options);
  }

  /** Return a queue. Role: any. */
  getQueue(queueId: string, options?: RequestOptions): Promise<Schemas["Queue"]> {
    return this.fetchJson({ method: "GET", path: "/queues/{queue_id}", ids: [queueId] }, options);
  }

  /** Update a queue's description. Role: developer. */
  updateQueue(queueId: string, body: Schemas["QueueChange"], options?: RequestOptions): Promise<Schemas["Queue"]> {
    return this.fetchJson({ method: "PATCH", path: "/queues/{queue_id}", ids: [queueId], json: body }, options);
  }

  /** Delete a queue. Its conversations keep its name until they are resolved. Role: developer. */
  deleteQueue(queueId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/queues/{queue_id}", ids: [queueId] }, options);
  }

  /** Create a text that operators can insert into a reply. Role: developer. */
  createSavedReply(body: Schemas["NewSavedReply"], options?: RequestOptions): Promise<Schemas["SavedReply"]> {
    return this.fetchJson({ method: "POST", path: "/saved-replies", ids: [], json: body }, options);
  }

  /** List saved replies. Role: any. */
  listSavedReplies(options?: Schemas["list_saved_replies_in_workspace_query"] & RequestOptions): Paginator<Schemas["SavedReply"]> {
    return this.paginate({ method: "GET", path: "/saved-replies", ids: [] }, options);
  }

  /** Return a saved reply. Role: any. */
  getSavedReply(replyId: string, options?: RequestOptions): Promise<Schemas["SavedReply"]> {
    return this.fetchJson({ method: "GET", path: "/saved-replies/{reply_id}", ids: [replyId] }, options);
  }

  /** Update the fields of a saved reply that the body contains. Role: developer. */
  updateSavedReply(replyId: string, body: Schemas["SavedReplyChange"], options?: RequestOptions): Promise<Schemas["SavedReply"]> {
    return this.fetchJson({ method: "PATCH", path: "/saved-replies/{reply_id}", ids: [replyId], json: body }, options);
  }

  /** Delete a saved reply. Role: developer. */
  deleteSavedReply(replyId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/saved-replies/{reply_id}", ids: [replyId] }, options);
  }

  /** Create a draft flow, which may have errors. Under the organization, it is shared. Role: developer. */
  createFlow(body: Schemas["NewFlow"], options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "POST", path: "/flows", ids: [], json: body }, options);
  }

  /** List flows. A workspace's list includes the shared ones. Role: viewer. */
  listFlows(options?: Schemas["list_flows_in_workspace_query"] & RequestOptions): Paginator<Schemas["Flow"]> {
    return this.paginate({ method: "GET", path: "/flows", ids: [] }, options);
  }

  /** Return a flow. A workspace-limited key gets no `definition` for a shared flow. Role: viewer. */
  getFlow(flowId: string, options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{flow_id}", ids: [flowId] }, options);
  }

  /** Update a flow. A new `definition` changes only the draft. Role: developer. */
  updateFlow(flowId: string, body: Schemas["FlowChange"], options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "PATCH", path: "/flows/{flow_id}", ids: [flowId], json: body }, options);
  }

  /** Delete a flow. Active sessions continue, without its grants and credentials. Role: developer. */
  deleteFlow(flowId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/flows/{flow_id}", ids: [flowId] }, options);
  }

  /** Validate the draft, and return its errors (`faults`) and `warnings`. Role: viewer. */
  checkFlow(flowId: string, options?: RequestOptions): Promise<Schemas["Checked"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/check", ids: [flowId] }, options);
  }

  /** Simulate a conversation with the draft. Nothing is stored, sent or called. Role: developer. */
  previewFlow(flowId: string, body: Schemas["NewPreview"], options?: RequestOptions): Promise<Schemas["Preview"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/preview", ids: [flowId], json: body }, options);
  }

  /** Run the draft's `tests` in the simulator. Nothing is stored, sent or called. Role: developer. */
  runFlowTests(flowId: string, options?: RequestOptions): Promise<Schemas["Page_FlowTestResult_"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/test", ids: [flowId] }, options);
  }

  /** List the node types of this server, with the fields of their configs. Role: viewer. */
  listNodeTypes(options?: RequestOptions): Paginator<Schemas["NodeType"]> {
    return this.paginate({ method: "GET", path: "/flow-node-types", ids: [] }, options);
  }

  /** Return each node's entries, completions and drop-offs in one version. Under the organization, the counts cover every workspace. Role: viewer. */
  getFlowAnalytics(flowId: string, options?: Schemas["get_flow_analytics_in_workspace_query"] & RequestOptions): Promise<Schemas["FlowAnalytics"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{flow_id}/analytics", ids: [flowId] }, options);
  }

  /** List the answers that the flow has collected, one record for each session that has any. Role: viewer. */
  listFlowAnswers(flowId: string, options?: Schemas["list_flow_answers_in_workspace_query"] & RequestOptions): Paginator<Schemas["FlowAnswers"]> {
    return this.paginate({ method: "GET", path: "/flows/{flow_id}/answers", ids: [flowId] }, options);
  }

  /** Download the collected answers as CSV, with one column for each answer. Role: viewer. */
  downloadFlowAnswers(flowId: string, options?: Schemas["download_flow_answers_in_workspace_query"] & RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/flows/{flow_id}/answers/download", ids: [flowId] }, options);
  }

  /** Publish the draft as a new version. Active sessions keep their version. If the draft is invalid, the error lists every problem in `fields`. Role: developer. */
  publishFlow(flowId: string, options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/publish", ids: [flowId] }, options);
  }

  /** Publish the flow's earlier `version` again. Role: developer. */
  rollBackFlow(flowId: string, body: Schemas["Rollback"], options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/rollback", ids: [flowId], json: body }, options);
  }

  /** List the flow's published versions. Role: viewer. */
  listFlowVersions(flowId: string, options?: Schemas["list_flow_versions_in_workspace_query"] & RequestOptions): Paginator<Schemas["VersionSummary"]> {
    return this.paginate({ method: "GET", path: "/flows/{flow_id}/versions", ids: [flowId] }, options);
  }

  /** Return a published version with its definition. Role: viewer. */
  getFlowVersion(flowId: string, version: string, options?: RequestOptions): Promise<Schemas["FlowVersion"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{flow_id}/versions/{version}", ids: [flowId, version] }, options);
  }

  /** Store a credential for `http` nodes. It is never returned, and is sent only to its origin. Role: developer. */
  putFlowCredential(flowId: string, name: string, body: Schemas["NewFlowCredential"], options?: RequestOptions): Promise<Schemas["FlowCredential"]> {
    return this.fetchJson({ method: "PUT", path: "/flows/{flow_id}/credentials/{name}", ids: [flowId, name], json: body }, options);
  }

  /** Delete the flow's credential called `name`. Role: developer. */
  deleteFlowCredential(flowId: string, name: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/flows/{flow_id}/credentials/{name}", ids: [flowId, name] }, options);
  }

  /** Start a flow session. Returns 409 `taken_over` while an operator has the conversation. A flow without chat nodes needs no `contact_id`. Role: developer. */
  startFlow(flowId: string, body: Schemas["NewFlowSession"], options?: RequestOptions): Promise<Schemas["FlowSession"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/sessions", ids: [flowId], json: body }, options);
  }

  /** Start a session for the contact in each flow that has the event as a trigger. Role: developer. */
  sendFlowEvent(body: Schemas["FlowEvent"], options?: RequestOptions): Promise<Schemas["Page_FlowSession_"]> {
    return this.fetchJson({ method: "POST", path: "/flow-events", ids: [], json: body }, options);
  }

  /** List flow sessions. `status=handed_off` selects those that wait for an operator. Role: viewer. */
  listFlowSessions(options?: Schemas["list_flow_sessions_in_workspace_query"] & RequestOptions): Paginator<Schemas["FlowSession"]> {
    return this.paginate({ method: "GET", path: "/flow-sessions", ids: [] }, options);
  }

  /** Return a flow session. Role: viewer. */
  getFlowSession(sessionId: string, options?: RequestOptions): Promise<Schemas["FlowSession"]> {
    return this.fetchJson({ method: "GET", path: "/flow-sessions/{session_id}", ids: [sessionId] }, options);
  }

  /** List the steps that a flow session has executed. Role: viewer. */
  listFlowSteps(sessionId: string, options?: Schemas["list_flow_steps_in_workspace_query"] & RequestOptions): Paginator<Schemas["Step"]> {
    return this.paginate({ method: "GET", path: "/flow-sessions/{session_id}/steps", ids: [sessionId] }, options);
  }

  /** Request the cancellation of a flow session. Role: developer. */
  cancelFlowSession(sessionId: string, options?: RequestOptions): Promise<Schemas["FlowSession"]> {
    return this.fetchJson({ method: "POST", path: "/flow-sessions/{session_id}/cancel", ids: [sessionId] }, options);
  }

  /** Send an operator's message to the contact of a handed-off session. Role: developer. */
  replyInHandoff(sessionId: string, body: Schemas["NewChatMessage"], options?: RequestOptions): Promise<Schemas["FlowSession"]> {
    return this.fetchJson({ method: "POST", path: "/flow-sessions/{session_id}/reply", ids: [sessionId], json: body }, options);
  }

  /** End a handoff, so that the flow continues. The operator role gets no variables back. Role: operator. */
  handBack(sessionId: string, body: Schemas["HandBack"], options?: RequestOptions): Promise<Schemas["FlowSession"]> {
    return this.fetchJson({ method: "POST", path: "/flow-sessions/{session_id}/hand-back", ids: [sessionId], json: body }, options);
  }

  /** List the workspace's agents in the format of OpenAI's model list. Role: viewer. */
  listAgentsAsModels(options?: RequestOptions): Promise<Schemas["list_agents_as_models_in_workspace_result"]> {
    return this.fetchJson({ method: "GET", path: "/openai/v1/models", ids: [] }, options);
  }

  /** Return the agent whose ID or name is `model`, in the format of an OpenAI model. Role: viewer. */
  getAgentAsModel(model: string, options?: RequestOptions): Promise<Schemas["get_agent_as_model_in_workspace_result"]> {
    return this.fetchJson({ method: "GET", path: "/openai/v1/models/{model}", ids: [model] }, options);
  }

  /** Run the agent whose ID or name is `model`. With `stream`, the response is OpenAI's chunks. Role: developer. */
  createChatCompletion(body: Schemas["ChatCompletionRequest"], options?: RequestOptions): Promise<Schemas["create_chat_completion_in_workspace_result"]> {
    return this.fetchJson({ method: "POST", path: "/openai/v1/chat/completions", ids: [], json: body }, options);
  }

  /** Answer one MCP message. Each agent is a tool, and a call starts a run for `user`. Role: developer. */
  handleMcpRequest(body: Schemas["McpRequest"], options?: Schemas["handle_mcp_request_in_workspace_query"] & RequestOptions): Promise<Schemas["handle_mcp_request_in_workspace_result"]> {
    return this.fetchJson({ method: "POST", path: "/mcp", ids: [], json: body }, options);
  }

  /** Resume the response to an MCP tool call after `Last-Event-ID`. Without it, respond 405. Role: developer. */
  resumeMcpCall(options?: Schemas["resume_mcp_call_in_workspace_query"] & RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/mcp", ids: [] }, options);
  }

  /** Start, continue or rejoin a run of the session `threadId`, and stream AG-UI 1.0 events. Role: developer. */
  runAgUiThread(agentId: string, body: Schemas["AgUiRunInput"], options?: Schemas["run_ag_ui_thread_in_workspace_query"] & RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "POST", path: "/agents/{agent_id}/ag-ui", ids: [agentId], json: body }, options);
  }

  /** Schedule an agent or a flow, either once (`run_at`) or repeatedly (`cron`). Role: developer. */
  createSchedule(body: Schemas["NewSchedule"], options?: RequestOptions): Promise<Schemas["Schedule"]> {
    return this.fetchJson({ method: "POST", path: "/schedules", ids: [], json: body }, options);
  }

  /** List schedules. Role: viewer. */
  listSchedules(options?: Schemas["list_schedules_in_workspace_query"] & RequestOptions): Paginator<Schemas["Schedule"]> {
    return this.paginate({ method: "GET", path: "/schedules", ids: [] }, options);
  }

  /** Return a schedule. Role: viewer. */
  getSchedule(scheduleId: string, options?: RequestOptions): Promise<Schemas["Schedule"]> {
    return this.fetchJson({ method: "GET", path: "/schedules/{schedule_id}", ids: [scheduleId] }, options);
  }

  /** Update the fields of a schedule that the body contains. Role: developer. */
  updateSchedule(scheduleId: string, body: Schemas["ScheduleChange"], options?: RequestOptions): Promise<Schemas["Schedule"]> {
    return this.fetchJson({ method: "PATCH", path: "/schedules/{schedule_id}", ids: [scheduleId], json: body }, options);
  }

  /** Delete a schedule. Role: developer. */
  deleteSchedule(scheduleId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/schedules/{schedule_id}", ids: [scheduleId] }, options);
  }

  /** Start a background export of the workspace's data, without secrets. It is kept for a week. Role: admin. */
  createExport(options?: RequestOptions): Promise<Schemas["Export"]> {
    return this.fetchJson({ method: "POST", path: "/exports", ids: [] }, options);
  }

  /** List the workspace's exports. Role: admin. */
  listExports(options?: Schemas["list_exports_in_workspace_query"] & RequestOptions): Paginator<Schemas["Export"]> {
    return this.paginate({ method: "GET", path: "/exports", ids: [] }, options);
  }

  /** Return an export and its status. Role: admin. */
  getExport(exportId: string, options?: RequestOptions): Promise<Schemas["Export"]> {
    return this.fetchJson({ method: "GET", path: "/exports/{export_id}", ids: [exportId] }, options);
  }

  /** Delete an export and its archive. Role: admin. */
  deleteExport(exportId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/exports/{export_id}", ids: [exportId] }, options);
  }

  /** Download a ZIP archive of JSON Lines files. Each download is audited before it begins. Role: admin. */
  downloadExport(exportId: string, options?: RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/exports/{export_id}/download", ids: [exportId] }, options);
  }

  /** Return the limits that are in effect. Role: viewer. */
  getLimits(options?: RequestOptions): Promise<Schemas["Limits"]> {
    return this.fetchJson({ method: "GET", path: "/limits", ids: [] }, options);
  }

  /** Set the limits. Under the organization, this sets the defaults for its workspaces. Role: admin. */
  setLimits(body: Schemas["Limits"], options?: RequestOptions): Promise<Schemas["Limits"]> {
    return this.fetchJson({ method: "PUT", path: "/limits", ids: [], json: body }, options);
  }

  /** Remove the limits that were set at this level, so that the defaults apply. Role: admin. */
  deleteLimits(options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/limits", ids: [] }, options);
  }

  /** List the pauses that are in effect. Role: viewer. */
  listPauses(options?: Schemas["list_pauses_in_workspace_query"] & RequestOptions): Paginator<Schemas["Pause"]> {
    return this.paginate({ method: "GET", path: "/pauses", ids: [] }, options);
  }

  /** Pause work. New runs and messages are accepted and queued, and calls in flight finish. Role: admin. */
  pause(options?: RequestOptions): Promise<Schemas["Pause"]> {
    return this.fetchJson({ method: "POST", path: "/pause", ids: [] }, options);
  }

  /** Remove the pause at this level, so that queued work continues. Role: admin. */
  resume(options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/resume", ids: [] }, options);
  }

  /** List the jobs that were dead-lettered after repeated failures. Role: viewer. */
  listDeadJobs(options?: Schemas["list_dead_jobs_in_workspace_query"] & RequestOptions): Paginator<Schemas["DeadJob"]> {
    return this.paginate({ method: "GET", path: "/dead-jobs", ids: [] }, options);
  }

  /** Queue a dead job for another attempt. Role: admin. */
  requeueDeadJob(jobId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/dead-jobs/{job_id}/requeue", ids: [jobId] }, options);
  }

  /** Discard a dead job without running it. Role: admin. */
  discardDeadJob(jobId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/dead-jobs/{job_id}", ids: [jobId] }, options);
  }

  /** Return the budget and the amounts spent in its current period. Role: viewer. */
  getBudget(options?: RequestOptions): Promise<Schemas["BudgetStatus"]> {
    return this.fetchJson({ method: "GET", path: "/budget", ids: [] }, options);
  }

  /** Set the budget. Under the organization, this sets the default for its workspaces. Role: admin. */
  setBudget(body: Schemas["Budget"], options?: RequestOptions): Promise<Schemas["BudgetStatus"]> {
    return this.fetchJson({ method: "PUT", path: "/budget", ids: [], json: body }, options);
  }

  /** Remove the budget that was set at this level. Role: admin. */
  deleteBudget(options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/budget", ids: [] }, options);
  }

  /** Return the limits on one user, and the amounts that the user has spent in this period. Role: viewer. */
  getUserBudget(user: string, options?: RequestOptions): Promise<Schemas["BudgetBalance"]> {
    return this.fetchJson({ method: "GET", path: "/users/{user}/budget", ids: [user] }, options);
  }

  /** List usage and cost, with a row for each day, workspace, agent and model, or `group_by`. Role: viewer. */
  listUsage(options?: Schemas["list_usage_in_workspace_query"] & RequestOptions): Paginator<Schemas["UsageRow"]> {
    return this.paginate({ method: "GET", path: "/usage", ids: [] }, options);
  }

  /** Download all rows of the usage list as CSV. Role: viewer. */
  downloadUsage(options?: Schemas["download_usage_in_workspace_query"] & RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/usage.csv", ids: [] }, options);
  }

  /** Return whether `secret` equals the stored secret called `name`. Changes nothing. Role: admin. */
  checkSecret(body: Schemas["SecretCheck"], options?: RequestOptions): Promise<Schemas["Verdict"]> {
    return this.fetchJson({ method: "POST", path: "/checks/secret", ids: [], json: body }, options);
  }

  /** Return whether the provider accepts `credentials`, and their bot is free. Stores nothing. Role: developer. */
  checkNewConnection(body: Schemas["NewConnectionCheck"], options?: RequestOptions): Promise<Schemas["Verdict"]> {
    return this.fetchJson({ method: "POST", path: "/checks/connection", ids: [], json: body }, options);
  }

  /** Return whether an update to these `credentials` would succeed. Stores nothing. Role: developer. */
  checkConnectionChange(connectionId: string, body: Schemas["ConnectionChangeCheck"], options?: RequestOptions): Promise<Schemas["Verdict"]> {
    return this.fetchJson({ method: "POST", path: "/connections/{connection_id}/check", ids: [connectionId], json: body }, options);
  }
}

export class OrganizationOperations extends ApiScope {
  /** Return the organization. Role: viewer. */
  getOrganization(options?: RequestOptions): Promise<Schemas["Organization"]> {
    return this.fetchJson({ method: "GET", path: "", ids: [] }, options);
  }

  /** Update the fields of the organization that the body contains. Role: admin. */
  updateOrganization(body: Schemas["OrganizationChange"], options?: RequestOptions): Promise<Schemas["Organization"]> {
    return this.fetchJson({ method: "PATCH", path: "", ids: [], json: body }, options);
  }

  /** Create a workspace in the caller's environment. Role: developer. */
  createWorkspace(body: Schemas["NewWorkspace"], options?: RequestOptions): Promise<Schemas["Workspace"]> {
    return this.fetchJson({ method: "POST", path: "/workspaces", ids: [], json: body }, options);
  }

  /** List the workspaces of the caller's environment. Role: any. */
  listWorkspaces(options?: Schemas["list_workspaces_in_organization_query"] & RequestOptions): Paginator<Schemas["Workspace"]> {
    return this.paginate({ method: "GET", path: "/workspaces", ids: [] }, options);
  }

  /** Search the audit log. A workspace-limited key can neither see nor search actors' names. Role: admin. */
  searchAudit(options?: Schemas["search_audit_in_organization_query"] & RequestOptions): Paginator<Schemas["AuditEntry"]> {
    return this.paginate({ method: "GET", path: "/audit", ids: [] }, options);
  }

  /** Create an API key. Only this response contains its secret. Role: admin. */
  createApiKey(body: Schemas["NewApiKey"], options?: RequestOptions): Promise<Schemas["CreatedApiKey"]> {
    return this.fetchJson({ method: "POST", path: "/api-keys", ids: [], json: body }, options);
  }

  /** List API keys, without their secrets. Role: admin. */
  listApiKeys(options?: Schemas["list_api_keys_in_organization_query"] & RequestOptions): Paginator<Schemas["ApiKey"]> {
    return this.paginate({ method: "GET", path: "/api-keys", ids: [] }, options);
  }

  /** Return an API key, without its secret. Role: admin. */
  getApiKey(keyId: string, options?: RequestOptions): Promise<Schemas["ApiKey"]> {
    return this.fetchJson({ method: "GET", path: "/api-keys/{key_id}", ids: [keyId] }, options);
  }

  /** Revoke an API key, so that it no longer authenticates requests. Role: admin. */
  revokeApiKey(keyId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/api-keys/{key_id}", ids: [keyId] }, options);
  }

  /** List the organization's members. Role: any. */
  listMembers(options?: Schemas["list_members_in_organization_query"] & RequestOptions): Paginator<Schemas["Member"]> {
    return this.paginate({ method: "GET", path: "/members", ids: [] }, options);
  }

  /** Return a member and their role. Role: viewer. */
  getMember(memberId: string, options?: RequestOptions): Promise<Schemas["Member"]> {
    return this.fetchJson({ method: "GET", path: "/members/{member_id}", ids: [memberId] }, options);
  }

  /** Change a member's role. Requires a signed-in member, not an API key. Only an owner can grant or remove the owner role, and the last owner cannot be demoted. Role: admin. */
  updateMember(memberId: string, body: Schemas["MemberChange"], options?: RequestOptions): Promise<Schemas["Member"]> {
    return this.fetchJson({ method: "PATCH", path: "/members/{member_id}", ids: [memberId], json: body }, options);
  }

  /** Remove a member. Requires a signed-in member, not an API key. Any member can remove themselves. Removing another member requires the admin role. Role: any. */
  removeMember(memberId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/members/{member_id}", ids: [memberId] }, options);
  }

  /** Invite an email address. Requires a signed-in member, not an API key. A user who signs in with that verified address within a week becomes a member. Role: admin. */
  invite(body: Schemas["NewInvitation"], options?: RequestOptions): Promise<Schemas["Invitation"]> {
    return this.fetchJson({ method: "POST", path: "/invitations", ids: [], json: body }, options);
  }

  /** List the organization's invitations. Role: admin. */
  listInvitations(options?: Schemas["list_invitations_in_organization_query"] & RequestOptions): Paginator<Schemas["Invitation"]> {
    return this.paginate({ method: "GET", path: "/invitations", ids: [] }, options);
  }

  /** Return an invitation. Role: admin. */
  getInvitation(invitationId: string, options?: RequestOptions): Promise<Schemas["Invitation"]> {
    return this.fetchJson({ method: "GET", path: "/invitations/{invitation_id}", ids: [invitationId] }, options);
  }

  /** Withdraw an invitation, so that it can no longer be accepted. Role: admin. */
  withdrawInvitation(invitationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/invitations/{invitation_id}", ids: [invitationId] }, options);
  }

  /** Create a connection to a model provider. Role: admin. */
  createModelConnection(body: Schemas["NewModelConnection"], options?: RequestOptions): Promise<Schemas["ModelConnection"]> {
    return this.fetchJson({ method: "POST", path: "/model-connections", ids: [], json: body }, options);
  }

  /** List the organization's model connections. Role: viewer. */
  listModelConnections(options?: Schemas["list_model_connections_in_organization_query"] & RequestOptions): Paginator<Schemas["ModelConnection"]> {
    return this.paginate({ method: "GET", path: "/model-connections", ids: [] }, options);
  }

  /** Return a model connection, without its API key. Role: viewer. */
  getModelConnection(connectionId: string, options?: RequestOptions): Promise<Schemas["ModelConnection"]> {
    return this.fetchJson({ method: "GET", path: "/model-connections/{connection_id}", ids: [connectionId] }, options);
  }

  /** Update the fields of a model connection that the body contains. Role: admin. */
  updateModelConnection(connectionId: string, body: Schemas["ModelConnectionChange"], options?: RequestOptions): Promise<Schemas["ModelConnection"]> {
    return this.fetchJson({ method: "PATCH", path: "/model-connections/{connection_id}", ids: [connectionId], json: body }, options);
  }

  /** Delete a model connection. Role: admin. */
  deleteModelConnection(connectionId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/model-connections/{connection_id}", ids: [connectionId] }, options);
  }

  /** Fetch the provider's model list, which verifies the key. On failure, 424 gives the cause. Role: developer. */
  listAvailableModels(connectionId: string, options?: RequestOptions): Paginator<Schemas["AvailableModel"]> {
    return this.paginate({ method: "GET", path: "/model-connections/{connection_id}/models", ids: [connectionId] }, options);
  }

  /** Register a model of a connection, so that agents can use it. Role: developer. */
  createModel(body: Schemas["NewModel"], options?: RequestOptions): Promise<Schemas["Model"]> {
    return this.fetchJson({ method: "POST", path: "/models", ids: [], json: body }, options);
  }

  /** List the organization's registered models. Role: viewer. */
  listModels(options?: Schemas["list_models_in_organization_query"] & RequestOptions): Paginator<Schemas["Model"]> {
    return this.paginate({ method: "GET", path: "/models", ids: [] }, options);
  }

  /** Return a registered model. Role: viewer. */
  getModel(modelId: string, options?: RequestOptions): Promise<Schemas["Model"]> {
    return this.fetchJson({ method: "GET", path: "/models/{model_id}", ids: [modelId] }, options);
  }

  /** Update the fields of a model that the body contains. Role: developer. */
  updateModel(modelId: string, body: Schemas["ModelChange"], options?: RequestOptions): Promise<Schemas["Model"]> {
    return this.fetchJson({ method: "PATCH", path: "/models/{model_id}", ids: [modelId], json: body }, options);
  }

  /** Delete a registered model. Role: developer. */
  deleteModel(modelId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/models/{model_id}", ids: [modelId] }, options);
  }

  /** Register an MCP server, or a REST API with its OpenAPI document, as an app. Role: admin. */
  createApp(body: Schemas["NewApp"], options?: RequestOptions): Promise<Schemas["App"]> {
    return this.fetchJson({ method: "POST", path: "/apps", ids: [], json: body }, options);
  }

  /** List the organization's apps. Role: viewer. */
  listApps(options?: Schemas["list_apps_in_organization_query"] & RequestOptions): Paginator<Schemas["App"]> {
    return this.paginate({ method: "GET", path: "/apps", ids: [] }, options);
  }

  /** Return an app. Role: viewer. */
  getApp(appId: string, options?: RequestOptions): Promise<Schemas["App"]> {
    return this.fetchJson({ method: "GET", path: "/apps/{app_id}", ids: [appId] }, options);
  }

  /** Update the fields of an app that the body contains. Role: admin. */
  updateApp(appId: string, body: Schemas["AppChange"], options?: RequestOptions): Promise<Schemas["App"]> {
    return this.fetchJson({ method: "PATCH", path: "/apps/{app_id}", ids: [appId], json: body }, options);
  }

  /** Delete an app. Role: admin. */
  deleteApp(appId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/apps/{app_id}", ids: [appId] }, options);
  }

  /** List the operations of an app's OpenAPI document, with a reason for each that is no tool. Role: viewer. */
  listAppOperations(appId: string, options?: Schemas["list_app_operations_in_organization_query"] & RequestOptions): Paginator<Schemas["AppOperation"]> {
    return this.paginate({ method: "GET", path: "/apps/{app_id}/operations", ids: [appId] }, options);
  }

  /** Return the OpenAPI document that was uploaded for an app. Role: viewer. */
  getAppDocument(appId: string, options?: RequestOptions): Promise<Schemas["AppDocument"]> {
    return this.fetchJson({ method: "GET", path: "/apps/{app_id}/document", ids: [appId] }, options);
  }

  /** Return the app's tool policy. `warnings` lists rules that cannot work with its tools. Role: viewer. */
  getToolLevels(appId: string, options?: RequestOptions): Promise<Schemas["ToolPolicy"]> {
    return this.fetchJson({ method: "GET", path: "/apps/{app_id}/tool-levels", ids: [appId] }, options);
  }

  /** Set the levels of the named tools and keep the others. The default level is `approve`. A rule that cannot work with the app's current tools is saved, and listed in `warnings`. Role: admin. */
  updateToolLevels(appId: string, body: Schemas["ToolLevelsChange"], options?: RequestOptions): Promise<Schemas["ToolPolicy"]> {
    return this.fetchJson({ method: "PATCH", path: "/apps/{app_id}/tool-levels", ids: [appId], json: body }, options);
  }

  /** List every tool definition that any of the app's installations has reported. Role: viewer. */
  listAppTools(appId: string, options?: Schemas["list_app_tools_in_organization_query"] & RequestOptions): Paginator<Schemas["Tool"]> {
    return this.paginate({ method: "GET", path: "/apps/{app_id}/tools", ids: [appId] }, options);
  }

  /** Accept the changed tool definition that has `hash`, for all installations. Role: admin. */
  reviewTool(appId: string, body: Schemas["ToolReview"], options?: RequestOptions): Promise<Schemas["Tool"]> {
    return this.fetchJson({ method: "POST", path: "/apps/{app_id}/tool-reviews", ids: [appId], json: body }, options);
  }

  /** List app installations. Role: viewer. */
  listInstallations(options?: Schemas["list_installations_in_organization_query"] & RequestOptions): Paginator<Schemas["Installation"]> {
    return this.paginate({ method: "GET", path: "/installations", ids: [] }, options);
  }

  /** Return an installation and its status. Role: viewer. */
  getInstallation(installationId: string, options?: RequestOptions): Promise<Schemas["Installation"]> {
    return this.fetchJson({ method: "GET", path: "/installations/{installation_id}", ids: [installationId] }, options);
  }

  /** List the tools that an installation provides. Role: viewer. */
  listInstallationTools(installationId: string, options?: Schemas["list_installation_tools_in_organization_query"] & RequestOptions): Paginator<Schemas["Tool"]> {
    return this.paginate({ method: "GET", path: "/installations/{installation_id}/tools", ids: [installationId] }, options);
  }

  /** Queue a refresh of the installation's tool list, ahead of the periodic one. Role: developer. */
  discoverTools(installationId: string, options?: RequestOptions): Promise<Schemas["Installation"]> {
    return this.fetchJson({ method: "POST", path: "/installations/{installation_id}/discover", ids: [installationId] }, options);
  }

  /** Return the Connect settings, which list the allowed return URLs. Role: viewer. */
  getConnectSettings(options?: RequestOptions): Promise<Schemas["ConnectSettings"]> {
    return this.fetchJson({ method: "GET", path: "/connect", ids: [] }, options);
  }

  /** Replace the Connect settings. A link's `return_url` must equal one of `return_urls`. Role: admin. */
  setConnectSettings(body: Schemas["ConnectSettings"], options?: RequestOptions): Promise<Schemas["ConnectSettings"]> {
    return this.fetchJson({ method: "PUT", path: "/connect", ids: [], json: body }, options);
  }

  /** Create a single-use Connect link. Only this response contains its `url`. Create the link for a shared app under the organization. Role: admin. */
  createConnectLink(body: Schemas["NewConnectLink"], options?: RequestOptions): Promise<Schemas["CreatedConnectLink"]> {
    return this.fetchJson({ method: "POST", path: "/connect-links", ids: [], json: body }, options);
  }

  /** List Connect links, without their URLs. Role: viewer. */
  listConnectLinks(options?: Schemas["list_connect_links_in_organization_query"] & RequestOptions): Paginator<Schemas["ConnectLink"]> {
    return this.paginate({ method: "GET", path: "/connect-links", ids: [] }, options);
  }

  /** Return a Connect link and its status, without its URL. Role: viewer. */
  getConnectLink(linkId: string, options?: RequestOptions): Promise<Schemas["ConnectLink"]> {
    return this.fetchJson({ method: "GET", path: "/connect-links/{link_id}", ids: [linkId] }, options);
  }

  /** Revoke a Connect link, so that it can no longer be used. Role: admin. */
  revokeConnectLink(linkId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/connect-links/{link_id}", ids: [linkId] }, options);
  }

  /** Return the app's OAuth client, without its secret. Role: viewer. */
  getOauthClient(appId: string, options?: RequestOptions): Promise<Schemas["OAuthClient"]> {
    return this.fetchJson({ method: "GET", path: "/apps/{app_id}/oauth-client", ids: [appId] }, options);
  }

  /** Replace the app's OAuth client, including its secret. An `mcp_oauth` app rarely needs one. Role: admin. */
  setOauthClient(appId: string, body: Schemas["NewOAuthClient"], options?: RequestOptions): Promise<Schemas["OAuthClient"]> {
    return this.fetchJson({ method: "PUT", path: "/apps/{app_id}/oauth-client", ids: [appId], json: body }, options);
  }

  /** Delete the OAuth client that was configured for the app. Role: admin. */
  deleteOauthClient(appId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/apps/{app_id}/oauth-client", ids: [appId] }, options);
  }

  /** Create an agent. One that is created under the organization is shared by all workspaces. Role: developer. */
  createAgent(body: Schemas["NewAgent"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents", ids: [], json: body }, options);
  }

  /** List agents. A workspace's list includes the shared ones. Role: viewer. */
  listAgents(options?: Schemas["list_agents_in_organization_query"] & RequestOptions): Paginator<Schemas["Agent"]> {
    return this.paginate({ method: "GET", path: "/agents", ids: [] }, options);
  }

  /** Return an agent. A workspace-limited key gets empty `instructions` for a shared agent. Role: viewer. */
  getAgent(agentId: string, options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "GET", path: "/agents/{agent_id}", ids: [agentId] }, options);
  }

  /** Update an agent, which creates a new version. Existing runs keep their version. Role: developer. */
  updateAgent(agentId: string, body: Schemas["AgentChange"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "PATCH", path: "/agents/{agent_id}", ids: [agentId], json: body }, options);
  }

  /** Delete an agent. Role: developer. */
  deleteAgent(agentId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/agents/{agent_id}", ids: [agentId] }, options);
  }

  /** List an agent's versions, newest first. Role: viewer. */
  listAgentVersions(agentId: string, options?: Schemas["list_agent_versions_in_organization_query"] & RequestOptions): Paginator<Schemas["Agent"]> {
    return this.paginate({ method: "GET", path: "/agents/{agent_id}/versions", ids: [agentId] }, options);
  }

  /** Restore the settings and instructions of the agent's earlier `version`. Role: developer. */
  rollBackAgent(agentId: string, body: Schemas["Rollback"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{agent_id}/rollback", ids: [agentId], json: body }, options);
  }

  /** Grant tools of an app to an agent or a flow. Role: developer. */
  createGrant(granteeId: string, body: Schemas["NewGrant"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{grantee_id}/grants", ids: [granteeId], json: body }, options);
  }

  /** List the grants of an agent or a flow. Role: viewer. */
  listGrants(granteeId: string, options?: Schemas["list_grants_in_organization_query"] & RequestOptions): Paginator<Schemas["Grant"]> {
    return this.paginate({ method: "GET", path: "/agents/{grantee_id}/grants", ids: [granteeId] }, options);
  }

  /** Grant tools of an app to an agent or a flow. Role: developer. */
  createFlowGrant(granteeId: string, body: Schemas["NewGrant"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{grantee_id}/grants", ids: [granteeId], json: body }, options);
  }

  /** List the grants of an agent or a flow. Role: viewer. */
  listFlowGrants(granteeId: string, options?: Schemas["list_flow_grants_in_organization_query"] & RequestOptions): Paginator<Schemas["Grant"]> {
    return this.paginate({ method: "GET", path: "/flows/{grantee_id}/grants", ids: [granteeId] }, options);
  }

  /** Return a grant. Role: viewer. */
  getGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "GET", path: "/agents/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** Update the fields of a grant that the body contains. Role: developer. */
  updateGrant(granteeId: string, grantId: string, body: Schemas["GrantChange"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "PATCH", path: "/agents/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId], json: body }, options);
  }

  /** Withdraw a grant. Role: developer. */
  deleteGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/agents/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** Return a grant. Role: viewer. */
  getFlowGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** Update the fields of a grant that the body contains. Role: developer. */
  updateFlowGrant(granteeId: string, grantId: string, body: Schemas["GrantChange"], options?: RequestOptions): Promise<Schemas["Grant"]> {
    return this.fetchJson({ method: "PATCH", path: "/flows/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId], json: body }, options);
  }

  /** Withdraw a grant. Role: developer. */
  deleteFlowGrant(granteeId: string, grantId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/flows/{grantee_id}/grants/{grant_id}", ids: [granteeId, grantId] }, options);
  }

  /** List the runs that match the query's filters. Role: viewer. */
  listRuns(options?: Schemas["list_runs_in_organization_query"] & RequestOptions): Paginator<Schemas["Run"]> {
    return this.paginate({ method: "GET", path: "/runs", ids: [] }, options);
  }

  /** Create a dataset. One of the organization can have cases from every workspace. Role: developer. */
  createDataset(body: Schemas["NewDataset"], options?: RequestOptions): Promise<Schemas["Dataset"]> {
    return this.fetchJson({ method: "POST", path: "/datasets", ids: [], json: body }, options);
  }

  /** List datasets. A workspace's list has the organization's, unless the key is limited to it. Role: viewer. */
  listDatasets(options?: Schemas["list_datasets_in_organization_query"] & RequestOptions): Paginator<Schemas["Dataset"]> {
    return this.paginate({ method: "GET", path: "/datasets", ids: [] }, options);
  }

  /** Return a dataset. Role: viewer. */
  getDataset(datasetId: string, options?: RequestOptions): Promise<Schemas["Dataset"]> {
    return this.fetchJson({ method: "GET", path: "/datasets/{dataset_id}", ids: [datasetId] }, options);
  }

  /** Update the fields of a dataset that the body contains. Role: developer. */
  updateDataset(datasetId: string, body: Schemas["DatasetChange"], options?: RequestOptions): Promise<Schemas["Dataset"]> {
    return this.fetchJson({ method: "PATCH", path: "/datasets/{dataset_id}", ids: [datasetId], json: body }, options);
  }

  /** Delete a dataset and its cases. Role: developer. */
  deleteDataset(datasetId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/datasets/{dataset_id}", ids: [datasetId] }, options);
  }

  /** Add a case, either copied from the run `run_id` or declared by `input`. Role: developer. */
  createCase(datasetId: string, body: Schemas["NewCase"], options?: RequestOptions): Promise<Schemas["Case"]> {
    return this.fetchJson({ method: "POST", path: "/datasets/{dataset_id}/cases", ids: [datasetId], json: body }, options);
  }

  /** List a dataset's cases. A workspace does not see those of other workspaces. Role: viewer. */
  listCases(datasetId: string, options?: Schemas["list_cases_in_organization_query"] & RequestOptions): Paginator<Schemas["Case"]> {
    return this.paginate({ method: "GET", path: "/datasets/{dataset_id}/cases", ids: [datasetId] }, options);
  }

  /** Create or replace cases by name from YAML or JSON Lines. An error imports none. Role: developer. */
  importCases(datasetId: string, body: Schemas["CaseImport"], options?: RequestOptions): Promise<Schemas["ImportCounts"]> {
    return this.fetchJson({ method: "POST", path: "/datasets/{dataset_id}/import", ids: [datasetId], json: body }, options);
  }

  /** Return a case. Role: viewer. */
  getCase(datasetId: string, caseId: string, options?: RequestOptions): Promise<Schemas["Case"]> {
    return this.fetchJson({ method: "GET", path: "/datasets/{dataset_id}/cases/{case_id}", ids: [datasetId, caseId] }, options);
  }

  /** Update the fields of a case that the body contains. Role: developer. */
  updateCase(datasetId: string, caseId: string, body: Schemas["CaseChange"], options?: RequestOptions): Promise<Schemas["Case"]> {
    return this.fetchJson({ method: "PATCH", path: "/datasets/{dataset_id}/cases/{case_id}", ids: [datasetId, caseId], json: body }, options);
  }

  /** Delete a case. Role: developer. */
  deleteCase(datasetId: string, caseId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/datasets/{dataset_id}/cases/{case_id}", ids: [datasetId, caseId] }, options);
  }

  /** Start an evaluation of an agent on a dataset. Its runs are replays, and execute no call. Role: developer. */
  createEvaluation(body: Schemas["NewEvaluation"], options?: RequestOptions): Promise<Schemas["Evaluation"]> {
    return this.fetchJson({ method: "POST", path: "/evaluations", ids: [], json: body }, options);
  }

  /** List the evaluations that were started in this workspace or organization. Role: viewer. */
  listEvaluations(options?: Schemas["list_evaluations_in_organization_query"] & RequestOptions): Paginator<Schemas["Evaluation"]> {
    return this.paginate({ method: "GET", path: "/evaluations", ids: [] }, options);
  }

  /** Return an evaluation, with its progress and usage. Role: viewer. */
  getEvaluation(evaluationId: string, options?: RequestOptions): Promise<Schemas["Evaluation"]> {
    return this.fetchJson({ method: "GET", path: "/evaluations/{evaluation_id}", ids: [evaluationId] }, options);
  }

  /** Delete an evaluation, and erase its runs and results. Role: developer. */
  deleteEvaluation(evaluationId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/evaluations/{evaluation_id}", ids: [evaluationId] }, options);
  }

  /** Compare an evaluation with its baseline, case by case and with a confidence interval. Role: viewer. */
  getEvaluationReport(evaluationId: string, options?: RequestOptions): Promise<Schemas["EvaluationReport"]> {
    return this.fetchJson({ method: "GET", path: "/evaluations/{evaluation_id}/report", ids: [evaluationId] }, options);
  }

  /** List the result of each of an evaluation's runs, with its checks, oldest first. Role: viewer. */
  listEvaluationResults(evaluationId: string, options?: Schemas["list_evaluation_results_in_organization_query"] & RequestOptions): Paginator<Schemas["EvaluationResult"]> {
    return this.paginate({ method: "GET", path: "/evaluations/{evaluation_id}/results", ids: [evaluationId] }, options);
  }

  /** Cancel an evaluation and its unfinished runs. Role: developer. */
  cancelEvaluation(evaluationId: string, options?: RequestOptions): Promise<Schemas["Evaluation"]> {
    return this.fetchJson({ method: "POST", path: "/evaluations/{evaluation_id}/cancel", ids: [evaluationId] }, options);
  }

  /** Return an agent's draft. Role: viewer. */
  getAgentDraft(agentId: string, options?: RequestOptions): Promise<Schemas["AgentDraft"]> {
    return this.fetchJson({ method: "GET", path: "/agents/{agent_id}/draft", ids: [agentId] }, options);
  }

  /** Create or update an agent's draft, as a new version that live traffic does not use. Role: developer. */
  updateAgentDraft(agentId: string, body: Schemas["AgentChange"], options?: RequestOptions): Promise<Schemas["AgentDraft"]> {
    return this.fetchJson({ method: "PATCH", path: "/agents/{agent_id}/draft", ids: [agentId], json: body }, options);
  }

  /** Discard an agent's draft, and end its rollout. Role: developer. */
  deleteAgentDraft(agentId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/agents/{agent_id}/draft", ids: [agentId] }, options);
  }

  /** Make an agent's draft its live version, and end its rollout. Role: developer. */
  publishAgent(agentId: string, body: Schemas["DraftPublication"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{agent_id}/publish", ids: [agentId], json: body }, options);
  }

  /** Give `percent` of an agent's sessions its current draft. Later edits are not rolled out. Role: developer. */
  setAgentRollout(agentId: string, body: Schemas["RolloutChange"], options?: RequestOptions): Promise<Schemas["Agent"]> {
    return this.fetchJson({ method: "POST", path: "/agents/{agent_id}/rollout", ids: [agentId], json: body }, options);
  }

  /** List the outcomes, feedback and cost of each version of an agent that has run. Role: viewer. */
  listAgentResults(agentId: string, options?: Schemas["list_agent_results_in_organization_query"] & RequestOptions): Paginator<Schemas["VersionResults"]> {
    return this.paginate({ method: "GET", path: "/agents/{agent_id}/results", ids: [agentId] }, options);
  }

  /** List the ratings that match the query's filters. Role: viewer. */
  listFeedback(options?: Schemas["list_feedback_in_organization_query"] & RequestOptions): Paginator<Schemas["Feedback"]> {
    return this.paginate({ method: "GET", path: "/feedback", ids: [] }, options);
  }

  /** Store the request body, of up to 50 MB, as a file. Erasing `user` erases the file. Role: operator. */
  uploadFile(content: Blob, options: Schemas["upload_file_in_organization_query"] & RequestOptions): Promise<Schemas["File"]> {
    return this.fetchJson({ method: "POST", path: "/files", ids: [], content }, options);
  }

  /** List files. Role: viewer. */
  listFiles(options?: Schemas["list_files_in_organization_query"] & RequestOptions): Paginator<Schemas["File"]> {
    return this.paginate({ method: "GET", path: "/files", ids: [] }, options);
  }

  /** Return the total size of the files, and the limit on it. Role: viewer. */
  getFileUsage(options?: RequestOptions): Promise<Schemas["FileUsage"]> {
    return this.fetchJson({ method: "GET", path: "/file-usage", ids: [] }, options);
  }

  /** Return a file's record. Role: viewer. */
  getFile(fileId: string, options?: RequestOptions): Promise<Schemas["File"]> {
    return this.fetchJson({ method: "GET", path: "/files/{file_id}", ids: [fileId] }, options);
  }

  /** Permanently erase a file. A model is told that the file of an earlier message is deleted. Role: developer. */
  deleteFile(fileId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/files/{file_id}", ids: [fileId] }, options);
  }

  /** Download a file's content as an attachment. Role: viewer. */
  downloadFile(fileId: string, options?: RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/files/{file_id}/download", ids: [fileId] }, options);
  }

  /** Create a knowledge base. One of the organization serves every workspace. Role: developer. */
  createKnowledgeBase(body: Schemas["NewKnowledgeBase"], options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases", ids: [], json: body }, options);
  }

  /** List knowledge bases. A workspace's list includes those of the organization. Role: viewer. */
  listKnowledgeBases(options?: Schemas["list_knowledge_bases_in_organization_query"] & RequestOptions): Paginator<Schemas["KnowledgeBase"]> {
    return this.paginate({ method: "GET", path: "/knowledge-bases", ids: [] }, options);
  }

  /** Return a knowledge base, with the number of documents in each status. Role: viewer. */
  getKnowledgeBase(baseId: string, options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "GET", path: "/knowledge-bases/{base_id}", ids: [baseId] }, options);
  }

  /** Update the fields that the body contains. A new embedding model reindexes every document. Role: developer. */
  updateKnowledgeBase(baseId: string, body: Schemas["KnowledgeBaseChange"], options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "PATCH", path: "/knowledge-bases/{base_id}", ids: [baseId], json: body }, options);
  }

  /** Permanently erase a knowledge base and its documents. Role: developer. */
  deleteKnowledgeBase(baseId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/knowledge-bases/{base_id}", ids: [baseId] }, options);
  }

  /** Compute every vector again, as is needed if the provider changes the model behind a name. Role: developer. */
  reindexKnowledgeBase(baseId: string, options?: RequestOptions): Promise<Schemas["KnowledgeBase"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/reindex", ids: [baseId] }, options);
  }

  /** Return the passages that best match a query, best first. Role: viewer. */
  searchKnowledgeBase(baseId: string, body: Schemas["SearchRequest"], options?: RequestOptions): Promise<Schemas["SearchResults"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/search", ids: [baseId], json: body }, options);
  }

  /** Index a text, a file, or the page or sitemap at a URL. A repeated `external_id` replaces the document. Its old version is searchable until the new one is ready. Role: developer. */
  createDocument(baseId: string, body: Schemas["NewDocument"], options?: RequestOptions): Promise<Schemas["Document"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/documents", ids: [baseId], json: body }, options);
  }

  /** List the documents of a knowledge base. Role: viewer. */
  listDocuments(baseId: string, options?: Schemas["list_documents_in_organization_query"] & RequestOptions): Paginator<Schemas["Document"]> {
    return this.paginate({ method: "GET", path: "/knowledge-bases/{base_id}/documents", ids: [baseId] }, options);
  }

  /** Return a document, with its indexing status. Role: viewer. */
  getDocument(baseId: string, documentId: string, options?: RequestOptions): Promise<Schemas["Document"]> {
    return this.fetchJson({ method: "GET", path: "/knowledge-bases/{base_id}/documents/{document_id}", ids: [baseId, documentId] }, options);
  }

  /** Permanently erase a document. A sitemap's pages are erased with it. Role: developer. */
  deleteDocument(baseId: string, documentId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/knowledge-bases/{base_id}/documents/{document_id}", ids: [baseId, documentId] }, options);
  }

  /** List the searchable chunks of a document, in order. Role: viewer. */
  listChunks(baseId: string, documentId: string, options?: Schemas["list_chunks_in_organization_query"] & RequestOptions): Paginator<Schemas["Chunk"]> {
    return this.paginate({ method: "GET", path: "/knowledge-bases/{base_id}/documents/{document_id}/chunks", ids: [baseId, documentId] }, options);
  }

  /** Read a document's source again: retry a failed document, or refresh a URL now. Role: developer. */
  reindexDocument(baseId: string, documentId: string, options?: RequestOptions): Promise<Schemas["Document"]> {
    return this.fetchJson({ method: "POST", path: "/knowledge-bases/{base_id}/documents/{document_id}/reindex", ids: [baseId, documentId] }, options);
  }

  /** Create a draft flow, which may have errors. Under the organization, it is shared. Role: developer. */
  createFlow(body: Schemas["NewFlow"], options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "POST", path: "/flows", ids: [], json: body }, options);
  }

  /** List flows. A workspace's list includes the shared ones. Role: viewer. */
  listFlows(options?: Schemas["list_flows_in_organization_query"] & RequestOptions): Paginator<Schemas["Flow"]> {
    return this.paginate({ method: "GET", path: "/flows", ids: [] }, options);
  }

  /** Return a flow. A workspace-limited key gets no `definition` for a shared flow. Role: viewer. */
  getFlow(flowId: string, options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{flow_id}", ids: [flowId] }, options);
  }

  /** Update a flow. A new `definition` changes only the draft. Role: developer. */
  updateFlow(flowId: string, body: Schemas["FlowChange"], options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "PATCH", path: "/flows/{flow_id}", ids: [flowId], json: body }, options);
  }

  /** Delete a flow. Active sessions continue, without its grants and credentials. Role: developer. */
  deleteFlow(flowId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/flows/{flow_id}", ids: [flowId] }, options);
  }

  /** Validate the draft, and return its errors (`faults`) and `warnings`. Role: viewer. */
  checkFlow(flowId: string, options?: RequestOptions): Promise<Schemas["Checked"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/check", ids: [flowId] }, options);
  }

  /** Simulate a conversation with the draft. Nothing is stored, sent or called. Role: developer. */
  previewFlow(flowId: string, body: Schemas["NewPreview"], options?: RequestOptions): Promise<Schemas["Preview"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/preview", ids: [flowId], json: body }, options);
  }

  /** Run the draft's `tests` in the simulator. Nothing is stored, sent or called. Role: developer. */
  runFlowTests(flowId: string, options?: RequestOptions): Promise<Schemas["Page_FlowTestResult_"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/test", ids: [flowId] }, options);
  }

  /** List the node types of this server, with the fields of their configs. Role: viewer. */
  listNodeTypes(options?: RequestOptions): Paginator<Schemas["NodeType"]> {
    return this.paginate({ method: "GET", path: "/flow-node-types", ids: [] }, options);
  }

  /** Return each node's entries, completions and drop-offs in one version. Under the organization, the counts cover every workspace. Role: viewer. */
  getFlowAnalytics(flowId: string, options?: Schemas["get_flow_analytics_in_organization_query"] & RequestOptions): Promise<Schemas["FlowAnalytics"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{flow_id}/analytics", ids: [flowId] }, options);
  }

  /** Publish the draft as a new version. Active sessions keep their version. If the draft is invalid, the error lists every problem in `fields`. Role: developer. */
  publishFlow(flowId: string, options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/publish", ids: [flowId] }, options);
  }

  /** Publish the flow's earlier `version` again. Role: developer. */
  rollBackFlow(flowId: string, body: Schemas["Rollback"], options?: RequestOptions): Promise<Schemas["Flow"]> {
    return this.fetchJson({ method: "POST", path: "/flows/{flow_id}/rollback", ids: [flowId], json: body }, options);
  }

  /** List the flow's published versions. Role: viewer. */
  listFlowVersions(flowId: string, options?: Schemas["list_flow_versions_in_organization_query"] & RequestOptions): Paginator<Schemas["VersionSummary"]> {
    return this.paginate({ method: "GET", path: "/flows/{flow_id}/versions", ids: [flowId] }, options);
  }

  /** Return a published version with its definition. Role: viewer. */
  getFlowVersion(flowId: string, version: string, options?: RequestOptions): Promise<Schemas["FlowVersion"]> {
    return this.fetchJson({ method: "GET", path: "/flows/{flow_id}/versions/{version}", ids: [flowId, version] }, options);
  }

  /** Store a credential for `http` nodes. It is never returned, and is sent only to its origin. Role: developer. */
  putFlowCredential(flowId: string, name: string, body: Schemas["NewFlowCredential"], options?: RequestOptions): Promise<Schemas["FlowCredential"]> {
    return this.fetchJson({ method: "PUT", path: "/flows/{flow_id}/credentials/{name}", ids: [flowId, name], json: body }, options);
  }

  /** Delete the flow's credential called `name`. Role: developer. */
  deleteFlowCredential(flowId: string, name: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/flows/{flow_id}/credentials/{name}", ids: [flowId, name] }, options);
  }

  /** List schedules. Role: viewer. */
  listSchedules(options?: Schemas["list_schedules_in_organization_query"] & RequestOptions): Paginator<Schemas["Schedule"]> {
    return this.paginate({ method: "GET", path: "/schedules", ids: [] }, options);
  }

  /** Create a webhook endpoint. Only this response contains its signing secret. Role: admin. */
  createWebhook(body: Schemas["NewWebhook"], options?: RequestOptions): Promise<Schemas["WebhookWithSecret"]> {
    return this.fetchJson({ method: "POST", path: "/webhooks", ids: [], json: body }, options);
  }

  /** List webhook endpoints. Role: developer. */
  listWebhooks(options?: Schemas["list_webhooks_in_organization_query"] & RequestOptions): Paginator<Schemas["Webhook"]> {
    return this.paginate({ method: "GET", path: "/webhooks", ids: [] }, options);
  }

  /** Return a webhook endpoint, without its secret. Role: developer. */
  getWebhook(webhookId: string, options?: RequestOptions): Promise<Schemas["Webhook"]> {
    return this.fetchJson({ method: "GET", path: "/webhooks/{webhook_id}", ids: [webhookId] }, options);
  }

  /** Update the fields of a webhook endpoint that the body contains. Role: admin. */
  updateWebhook(webhookId: string, body: Schemas["WebhookChange"], options?: RequestOptions): Promise<Schemas["Webhook"]> {
    return this.fetchJson({ method: "PATCH", path: "/webhooks/{webhook_id}", ids: [webhookId], json: body }, options);
  }

  /** Delete a webhook endpoint. Role: admin. */
  deleteWebhook(webhookId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/webhooks/{webhook_id}", ids: [webhookId] }, options);
  }

  /** Generate a new signing secret. The old one also signs deliveries for `overlap_seconds`. Role: admin. */
  rotateWebhookSecret(webhookId: string, body: Schemas["SecretRotation"], options?: RequestOptions): Promise<Schemas["WebhookWithSecret"]> {
    return this.fetchJson({ method: "POST", path: "/webhooks/{webhook_id}/rotate-secret", ids: [webhookId], json: body }, options);
  }

  /** Queue a test event for the endpoint. Role: developer. */
  sendTestDelivery(webhookId: string, options?: RequestOptions): Promise<Schemas["Delivery"]> {
    return this.fetchJson({ method: "POST", path: "/webhooks/{webhook_id}/test", ids: [webhookId] }, options);
  }

  /** List the endpoint's deliveries. Role: developer. */
  listDeliveries(webhookId: string, options?: Schemas["list_deliveries_in_organization_query"] & RequestOptions): Paginator<Schemas["Delivery"]> {
    return this.paginate({ method: "GET", path: "/webhooks/{webhook_id}/deliveries", ids: [webhookId] }, options);
  }

  /** Return a delivery and its attempts. Role: developer. */
  getDelivery(webhookId: string, deliveryId: string, options?: RequestOptions): Promise<Schemas["Delivery"]> {
    return this.fetchJson({ method: "GET", path: "/webhooks/{webhook_id}/deliveries/{delivery_id}", ids: [webhookId, deliveryId] }, options);
  }

  /** Queue a delivery again, with the same body and the same `webhook-id`. Role: developer. */
  resendDelivery(webhookId: string, deliveryId: string, options?: RequestOptions): Promise<Schemas["Delivery"]> {
    return this.fetchJson({ method: "POST", path: "/webhooks/{webhook_id}/deliveries/{delivery_id}/resend", ids: [webhookId, deliveryId] }, options);
  }

  /** Return the limits that are in effect. Role: viewer. */
  getLimits(options?: RequestOptions): Promise<Schemas["Limits"]> {
    return this.fetchJson({ method: "GET", path: "/limits", ids: [] }, options);
  }

  /** Set the limits. Under the organization, this sets the defaults for its workspaces. Role: admin. */
  setLimits(body: Schemas["Limits"], options?: RequestOptions): Promise<Schemas["Limits"]> {
    return this.fetchJson({ method: "PUT", path: "/limits", ids: [], json: body }, options);
  }

  /** Remove the limits that were set at this level, so that the defaults apply. Role: admin. */
  deleteLimits(options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/limits", ids: [] }, options);
  }

  /** List the pauses that are in effect. Role: viewer. */
  listPauses(options?: Schemas["list_pauses_in_organization_query"] & RequestOptions): Paginator<Schemas["Pause"]> {
    return this.paginate({ method: "GET", path: "/pauses", ids: [] }, options);
  }

  /** Pause work. New runs and messages are accepted and queued, and calls in flight finish. Role: admin. */
  pause(options?: RequestOptions): Promise<Schemas["Pause"]> {
    return this.fetchJson({ method: "POST", path: "/pause", ids: [] }, options);
  }

  /** Remove the pause at this level, so that queued work continues. Role: admin. */
  resume(options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/resume", ids: [] }, options);
  }

  /** Pause an app. Tool calls to it wait, in every workspace. Role: admin. */
  pauseApp(appId: string, options?: RequestOptions): Promise<Schemas["Pause"]> {
    return this.fetchJson({ method: "POST", path: "/apps/{app_id}/pause", ids: [appId] }, options);
  }

  /** Resume a paused app, so that waiting tool calls continue. Role: admin. */
  resumeApp(appId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/apps/{app_id}/resume", ids: [appId] }, options);
  }

  /** List the jobs that were dead-lettered after repeated failures. Role: viewer. */
  listDeadJobs(options?: Schemas["list_dead_jobs_in_organization_query"] & RequestOptions): Paginator<Schemas["DeadJob"]> {
    return this.paginate({ method: "GET", path: "/dead-jobs", ids: [] }, options);
  }

  /** Queue a dead job for another attempt. Role: admin. */
  requeueDeadJob(jobId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "POST", path: "/dead-jobs/{job_id}/requeue", ids: [jobId] }, options);
  }

  /** Discard a dead job without running it. Role: admin. */
  discardDeadJob(jobId: string, options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/dead-jobs/{job_id}", ids: [jobId] }, options);
  }

  /** Return the budget and the amounts spent in its current period. Role: viewer. */
  getBudget(options?: RequestOptions): Promise<Schemas["BudgetStatus"]> {
    return this.fetchJson({ method: "GET", path: "/budget", ids: [] }, options);
  }

  /** Set the budget. Under the organization, this sets the default for its workspaces. Role: admin. */
  setBudget(body: Schemas["Budget"], options?: RequestOptions): Promise<Schemas["BudgetStatus"]> {
    return this.fetchJson({ method: "PUT", path: "/budget", ids: [], json: body }, options);
  }

  /** Remove the budget that was set at this level. Role: admin. */
  deleteBudget(options?: RequestOptions): Promise<void> {
    return this.fetchJson({ method: "DELETE", path: "/budget", ids: [] }, options);
  }

  /** List usage and cost, with a row for each day, workspace, agent and model, or `group_by`. Role: viewer. */
  listUsage(options?: Schemas["list_usage_in_organization_query"] & RequestOptions): Paginator<Schemas["UsageRow"]> {
    return this.paginate({ method: "GET", path: "/usage", ids: [] }, options);
  }

  /** Download all rows of the usage list as CSV. Role: viewer. */
  downloadUsage(options?: Schemas["download_usage_in_organization_query"] & RequestOptions): Promise<Response> {
    return this.fetchResponse({ method: "GET", path: "/usage.csv", ids: [] }, options);
  }

  /** Return whether `secret` equals the stored secret called `name`. Changes nothing. Role: admin. */
  checkSecret(body: Schemas["SecretCheck"], options?: RequestOptions): Promise<Schemas["Verdict"]> {
    return this.fetchJson({ method: "POST", path: "/checks/secret", ids: [], json: body }, options);
  }

  /** Return whether the server's outbound rules allow `url`. No request is sent to it. Role: developer. */
  checkUrl(body: Schemas["UrlCheck"], options?: RequestOptions): Promise<Schemas["Verdict"]> {
    return this.fetchJson({ method: "POST", path: "/checks/url", ids: [], json: body }, options);
  }
}

export class RootOperations extends ApiScope {
  /** Return the caller's identity and the IDs that other paths need. Open to any key or member. */
  getMe(options?: RequestOptions): Promise<Schemas["Me"]> {
    return this.fetchJson({ method: "GET", path: "/me", ids: [] }, options);
  }
}
