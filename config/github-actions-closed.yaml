# Copy to .github/workflows/review-closed.yaml. Deletes a closed pull request's conversation and
# memory. It needs the secrets and variables of github-actions.yaml, but for ANTHROPIC_API_KEY.
name: review-closed

on:
  pull_request:
    types: [closed]

permissions:
  id-token: write

# The review's group, so that this waits for a review that is still running.
concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: false

jobs:
  delete:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - name: Install
        env:
          SESSYNC_PACKAGE: ${{ vars.SESSYNC_PACKAGE }}
        run: pipx install "$SESSYNC_PACKAGE"

      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.SESSYNC_ROLE }}
          aws-region: us-east-1

      - name: Delete
        env:
          SESSYNC_KEY: ${{ secrets.SESSYNC_KEY }}
          SESSYNC_STORE: s3://my-bucket/sessions
          PR: ${{ github.event.pull_request.number }}
        run: sessync delete --ref "$GITHUB_REPOSITORY/pr-$PR" --if-exists --yes
