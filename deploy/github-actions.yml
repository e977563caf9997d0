# Copy to .github/workflows/agentreach.yml. See docs/guides/shipping.md.
name: Agent regression

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# One run at a time, so that each adds to the trend that the last one saved.
concurrency:
  group: agentreach-reports

jobs:
  evaluate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"

      # It must list agentreach, and whatever your agent imports.
      - run: pip install --requirement requirements.txt

      - name: Restore the trend
        uses: actions/cache/restore@v4
        with:
          path: reports/*.run.json
          key: agentreach-trend-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agentreach-trend-

      - name: Replay, judge and report
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          AGENTREACH_PSEUDONYM_KEY: ${{ secrets.AGENTREACH_PSEUDONYM_KEY }}
        run: |
          agentreach import baseline.jsonl.gz --batch baseline
          agentreach evaluate agent:support examples --baseline baseline --markdown verdict.md

      - name: Show the verdict
        if: ${{ !cancelled() && hashFiles('verdict.md') != '' }}
        run: cat verdict.md >> "$GITHUB_STEP_SUMMARY"

      - name: Save the trend
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: reports/*.run.json
          key: agentreach-trend-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report-${{ github.run_attempt }}
          path: reports/
