# An agent with a sessync sidecar. Both images are built here.
#
#   export SESSYNC_KEY=...    # made once with `sessync key new`
#   ANTHROPIC_API_KEY=... docker compose -f config/compose.yaml run agent
#   docker compose -f config/compose.yaml down    # the sidecar flushes as it stops
#
# The next run continues the conversation, even if the `claude` volume has been removed.
# The store is a volume. For a bucket, set SESSYNC_STORE=s3://... and the AWS variables below.
name: sessync-example

services:
  sessync:
    build: ..
    command:
      - daemon
      - --ref=${SESSYNC_REF:-example}
      - --cwd=/workspace
      - --agent-claude-dir=/home/agent/.claude
      - --listen=0.0.0.0:9477
    user: &uid "1000:1000"
    environment:
      SESSYNC_STORE: ${SESSYNC_STORE:-/store}
      SESSYNC_KEY: ${SESSYNC_KEY:?Make one with sessync key new, and keep it.} # not for the agent
      AWS_ENDPOINT_URL:
      AWS_REGION:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
    volumes:
      - claude:/claude
      - state:/state
      - sessions:/store
    stop_grace_period: 30s

  agent:
    image: ${AGENT_IMAGE:-sessync-agent:local} # any image that has `claude`
    build: {context: ., dockerfile: agent.Dockerfile} # if there is none of that name
    command: [claude, -p, --continue, "What have we done so far?"]
    user: *uid
    working_dir: /workspace
    environment:
      CLAUDE_CONFIG_DIR: /home/agent/.claude
      ANTHROPIC_API_KEY:
    volumes:
      - claude:/home/agent/.claude
    depends_on:
      sessync:
        condition: service_healthy # restored

volumes:
  claude:
  sessions:
  state:
