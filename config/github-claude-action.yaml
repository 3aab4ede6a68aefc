# Copy to .github/workflows/review.yaml. As github-actions.yaml, with the same secrets and variables,
# but Anthropic's action runs Claude. Only the steps before and after it get the key.
name: review

on: pull_request

permissions:
  contents: read
  pull-requests: write
  id-token: write

# Runs that overlap are both kept, but only one that waits hears the other.
concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: false

jobs:
  review:
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    env:
      SESSYNC_STORE: s3://my-bucket/sessions
      PR: ${{ github.event.pull_request.number }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Install
        env:
          SESSYNC_PACKAGE: ${{ vars.SESSYNC_PACKAGE }}
        run: pipx install "$SESSYNC_PACKAGE"

      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.SESSYNC_ROLE }}
          aws-region: us-east-1

      - name: Restore
        id: restore
        env:
          SESSYNC_KEY: ${{ secrets.SESSYNC_KEY }}
        run: |
          id=$(sessync restore --ref "$GITHUB_REPOSITORY/pr-$PR" --if-exists)
          echo "resume=${id:+--resume $id}" >>"$GITHUB_OUTPUT"

      - uses: anthropics/claude-code-action@v1
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          prompt: Review this pull request. Say which of your earlier findings are fixed.
          claude_args: ${{ steps.restore.outputs.resume }}

      - name: Store
        if: always() && steps.restore.outcome == 'success'
        env:
          SESSYNC_KEY: ${{ secrets.SESSYNC_KEY }}
        run: sessync sync --ref "$GITHUB_REPOSITORY/pr-$PR"
