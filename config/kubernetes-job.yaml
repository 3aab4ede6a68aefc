# A Job whose agent continues the session of a ref. Needs Kubernetes 1.29+, for native sidecars.
#
#   docker build -t sessync:local . && docker build -t sessync-agent:local - <config/agent.Dockerfile
#   kind load docker-image sessync:local sessync-agent:local    # or push them, and name them below
#   kubectl create secret generic sessync --from-literal=SESSYNC_KEY=... \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl create secret generic anthropic --from-literal=ANTHROPIC_API_KEY=...
#
# Make the key once, with `sessync key new`, and keep a copy.
#
# The containers start in order: sidecar, agent, flush. So the agent's image needs no shell and no
# HTTP client, and never holds the store's key or credentials. If the agent fails, the pod fails,
# and the sidecar flushes on SIGTERM.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      securityContext: # one uid for all: transcripts are 0600
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
      initContainers:
        - name: sessync
          image: sessync:local
          imagePullPolicy: IfNotPresent
          restartPolicy: Always # which makes it a sidecar
          args:
            - daemon
            - --ref=my-repo/pr-123
            - --cwd=/workspace
            - --agent-claude-dir=/home/agent/.claude
            - --listen=0.0.0.0:9477
          env:
            - {name: SESSYNC_STORE, value: "s3://my-bucket/sessions"}
            - name: SESSYNC_KEY # named, so that the pod doesn't start without it
              valueFrom:
                secretKeyRef: {name: sessync, key: SESSYNC_KEY}
          envFrom:
            - secretRef: {name: sessync}
          ports:
            - {name: http, containerPort: 9477}
          startupProbe: # holds the agent back until the session is restored
            httpGet: {path: /readyz, port: 9477}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe: # stays healthy while the store is down
            httpGet: {path: /healthz, port: 9477}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext: &locked-down
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: claude, mountPath: /claude}
            - {name: state, mountPath: /state}

        - name: agent
          image: sessync-agent:local # any image that has `claude`
          imagePullPolicy: IfNotPresent
          command: [claude, -p, --continue, "Review the latest changes."]
          workingDir: /workspace
          env:
            - {name: CLAUDE_CONFIG_DIR, value: /home/agent/.claude}
          envFrom:
            - secretRef: {name: anthropic}
          volumeMounts:
            - {name: claude, mountPath: /home/agent/.claude}

      containers:
        # A sidecar's exit status doesn't fail its Job. This container's does.
        - name: flush
          image: sessync:local
          imagePullPolicy: IfNotPresent
          command: [python, -m, sessync.service.probe, POST, /v1/flush, --retry=120]
          securityContext: *locked-down
          volumeMounts:
            - {name: state, mountPath: /state} # holds the sidecar's socket

      volumes:
        - {name: claude, emptyDir: {}}
        - {name: state, emptyDir: {}}
