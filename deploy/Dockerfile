# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.15-slim AS wheel
COPY pyproject.toml README.md /source/
COPY agentreach /source/agentreach
COPY notebooks /source/notebooks
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python:3.15-slim
COPY --from=wheel /wheel /wheel
RUN pip install --no-cache-dir "$(echo /wheel/*.whl)[all]" \
    && useradd --create-home --uid 10001 agentreach \
    && install --directory --owner agentreach /workspace
USER agentreach
WORKDIR /workspace
ENV PYTHONPATH=/agents
EXPOSE 8000
ENTRYPOINT ["agentreach"]
CMD ["serve", "--host", "0.0.0.0"]
