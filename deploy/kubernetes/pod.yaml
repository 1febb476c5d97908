# What all the Pods have in common. Kustomize merges it into both Deployments and the StatefulSet.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Otherwise Services add variables whose names start with SPADGER_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the keeper's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spadger
          image: spadger
          env:
            - {name: SPADGER_JOIN, value: "spadger:7400"}
            - {name: SPADGER_METRICS, value: "[::]:9400"}
            - {name: SPADGER_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 9400}
          # A node takes 5 s to call itself unhealthy.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/spadger, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The file is root's, and fsGroup may read it. The default mode, 0644, would be refused.
        - name: key
          secret: {defaultMode: 0440}
