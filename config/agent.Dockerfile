# An agent for the Compose and Kubernetes examples. Any image that has `claude` serves as well.
# BASE is any image with Node.js and npm.
ARG BASE=node:22-bookworm

FROM ${BASE}
RUN npm install --global @anthropic-ai/claude-code \
    && install -d -o 1000 -g 1000 /workspace /home/agent
ENV HOME=/home/agent
USER 1000:1000
