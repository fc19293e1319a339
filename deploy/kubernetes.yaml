# Two replicas that serve every model in a bucket. The secret sigserve holds SIGSERVE_TOKEN and the store's keys.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sigserve
spec:
  replicas: 2
  selector:
    matchLabels: {app: sigserve}
  template:
    metadata:
      labels: {app: sigserve}
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: sigserve
          image: sigserve
          command: [sigserve, serve, "s3://models/production", --host=0.0.0.0, --max-memory=2GB, --log-format=json]
          envFrom:
            - secretRef: {name: sigserve}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          # The ports open only once models answer, which may take minutes.
          startupProbe:
            httpGet: {path: /livez, port: rest}
            periodSeconds: 5
            failureThreshold: 120
          # A worker that is started again makes requests wait while it loads.
          livenessProbe:
            httpGet: {path: /livez, port: rest}
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: rest}
            periodSeconds: 5
            timeoutSeconds: 3
          # Time for the pod to leave the service before it stops listening.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: sigserve
spec:
  selector: {app: sigserve}
  ports:
    - {name: grpc, port: 8500, appProtocol: kubernetes.io/h2c}
    - {name: rest, port: 8501}
