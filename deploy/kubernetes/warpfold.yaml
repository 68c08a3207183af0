# Needs the secrets `warpfold-tokens` and `warpfold-tls`, and your own image. See docs/deployment.md.

# A resident tensor lives on one server, so callers need each pod's own name, not a load balancer:
# warpfold-0.warpfold, warpfold-1.warpfold, and so on.
apiVersion: v1
kind: Service
metadata:
  name: warpfold
  labels: {app.kubernetes.io/name: warpfold}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: warpfold}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
---
# Health and metrics ask for no credentials, so only those who need them may connect. The health
# port has no rule: probes come from the pod's own node, which a policy never shuts out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: warpfold
  labels: {app.kubernetes.io/name: warpfold}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: warpfold}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 50051}]
    - ports: [{protocol: TCP, port: 9464}]
      from:
        # Your Prometheus: pods with this name, in this namespace.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
          podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: warpfold
  labels: {app.kubernetes.io/name: warpfold}
spec:
  serviceName: warpfold
  replicas: 1
  podManagementPolicy: Parallel
  # Each pod has a volume of its own, and has ended before its replacement starts.
  updateStrategy: {type: RollingUpdate}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 256Gi}
  selector:
    matchLabels: {app.kubernetes.io/name: warpfold}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warpfold}
    spec:
      automountServiceAccountToken: false
      # Variables named after services could be taken for the server's own, WARPFOLD_*.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: warpfold
          image: registry.example/warpfold:cuda
          env:
            # Probes come from the node, and cannot use TLS.
            - {name: WARPFOLD_HEALTH_LISTEN, value: "0.0.0.0:50052"}
            - {name: WARPFOLD_TOKEN_FILE, value: /run/secrets/warpfold/tokens}
            - {name: WARPFOLD_TLS_CERT, value: /run/secrets/warpfold/tls.crt}
            - {name: WARPFOLD_TLS_KEY, value: /run/secrets/warpfold/tls.key}
            - {name: WARPFOLD_SHUTDOWN_GRACE, value: "20"}
            - {name: WARPFOLD_LOG_FORMAT, value: json}
            - {name: WARPFOLD_STATE_DIR, value: /var/lib/warpfold/state}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Liveness holds while tensors load and kernels compile, so this has only to outlast
          # opening the GPU.
          startupProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Patient, because a restart loses the tensors that are not persistent.
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: {port: 50052, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder: with a subPath, renewed secrets would never arrive.
            - {name: secrets, mountPath: /run/secrets/warpfold, readOnly: true}
            - {name: data, mountPath: /var/lib/warpfold}
      volumes:
        - name: secrets
          projected:
            defaultMode: 288  # 0440
            sources:
              - secret: {name: warpfold-tokens}
              - secret: {name: warpfold-tls}
