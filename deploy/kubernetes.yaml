# Two replicas on one PostgreSQL. It needs two secrets:
#   handoff         HANDOFF_STORE (a postgres:// URL) and the MODEL_AGENT_* variables
#   handoff-tokens  a key named tokens, with a tenant and a token on each line
apiVersion: apps/v1
kind: Deployment
metadata:
  name: handoff
spec:
  replicas: 2
  selector:
    matchLabels: {app: handoff}
  template:
    metadata:
      labels: {app: handoff}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        # An Istio sidecar has to outlive the drain.
        proxy.istio.io/config: '{"holdApplicationUntilProxyStarts": true, "terminationDrainDuration": "40s"}'
    spec:
      automountServiceAccountToken: false
      # Service links would add HANDOFF_* variables of their own.
      enableServiceLinks: false
      # Longer than HANDOFF_DRAIN_TIMEOUT and the few seconds of closing after it.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: handoff
          image: handoff:0.2.0
          envFrom:
            - secretRef: {name: handoff}
          env:
            - {name: HANDOFF_TOKENS_FILE, value: /etc/handoff/tokens}
            - {name: HANDOFF_METRICS_LISTEN, value: "0.0.0.0:9464"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 50051, service: handoff.v1.DelegationService}
            periodSeconds: 2
          # Health is off while the store is down, and a restart would not mend that.
          livenessProbe:
            tcpSocket: {port: grpc}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/handoff, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            - {name: home, mountPath: /home/handoff}
      volumes:
        - name: tokens
          secret: {secretName: handoff-tokens}
        - name: scratch
          emptyDir: {sizeLimit: 8Gi}
        - name: home
          emptyDir: {sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: handoff
spec:
  selector: {app: handoff}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: handoff
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: handoff}
