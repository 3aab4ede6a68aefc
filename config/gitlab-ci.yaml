# Add to .gitlab-ci.yml. Each push to a merge request continues one conversation.
# Needs these CI/CD variables: SESSYNC_PACKAGE (a wheel's URL or a git+https URL) and, masked,
# ANTHROPIC_API_KEY, SESSYNC_KEY (from `sessync key new`), AWS_ACCESS_KEY_ID and
# AWS_SECRET_ACCESS_KEY (of a user with iam-writer.json).
review:
  image: node:22-bookworm
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  # Runs that overlap are both kept, but only one that waits hears the other.
  resource_group: review-$CI_MERGE_REQUEST_IID
  variables:
    SESSYNC_STORE: s3://my-bucket/sessions
    AWS_REGION: us-east-1
  before_script:
    - ': "${SESSYNC_KEY:?Make this variable with sessync key new.}"'
    - apt-get update && apt-get install --yes pipx
    - PIPX_BIN_DIR=/usr/local/bin pipx install "$SESSYNC_PACKAGE"
    - npm install --global @anthropic-ai/claude-code
  script:
    # The ref is named by number, since whoever opens a merge request chooses its branch's name.
    - >-
      sessync run --ref "$CI_PROJECT_PATH/mr-$CI_MERGE_REQUEST_IID" --
      claude -p "Review this merge request. Say which of your earlier findings are fixed."
