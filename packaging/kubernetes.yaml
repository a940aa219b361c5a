# Three workers that share the config's shards. Set the image, the config and the secret, then:
#   kubectl create secret generic tailrace --from-literal=MYSQL_PASSWORD=… --from-literal=TAILRACE_TOKEN=…
#   kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: tailrace
data:
  tailrace.toml: |
    name = "shop"
    state_dir = "/var/lib/tailrace"

    [sink]
    kind = "kafka"
    brokers = "kafka:9092"

    [[shards]]
    name = "eu-1"
    url = "mysql://cdc:${MYSQL_PASSWORD}@mysql-eu-1:3306"

    [[shards]]
    name = "us-1"
    url = "mysql://cdc:${MYSQL_PASSWORD}@mysql-us-1:3306"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailrace
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: tailrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tailrace}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tailrace}
      containers:
        - name: tailrace
          image: tailrace:0.1.0
          args: [run, /etc/tailrace/tailrace.toml, --group, tailrace, --listen, "0.0.0.0:8080", --log-format, json]
          envFrom:
            - secretRef: {name: tailrace}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          # /healthz also fails while MySQL or Kafka is down, which no restart cures.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            # Long enough for a failure to be scraped, and for a fix by `tailrace reload`.
            failureThreshold: 12
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tailrace, readOnly: true}
            - {name: state, mountPath: /var/lib/tailrace}
      volumes:
        - name: config
          configMap: {name: tailrace}
        # The checkpoint is in Kafka. This has its copy, and large transactions on their way.
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tailrace
spec:
  clusterIP: None
  # A worker that is unwell is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: tailrace}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tailrace
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tailrace}
