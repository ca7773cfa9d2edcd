# Keeps a copy of the database `shop`. Put in your own hosts. docs/deploying.md has the steps.
services:
  pcdc-async:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      PCDC_MYSQL__URL: mysql://cdc@primary.example.com/shop
      PCDC_MYSQL__PASSWORD: ${CDC_PASSWORD:?}
      PCDC_CAPTURE__0__TABLES: "*"
      PCDC_CAPTURE__0__EXCLUDE_TABLES: django_session
      PCDC_CAPTURE__0__HANDLER: mysql
      PCDC_CAPTURE__0__OPTIONS__URL: mysql://mirror@reports.example.com/shop
      PCDC_CAPTURE__0__OPTIONS__PASSWORD: ${MIRROR_PASSWORD:?}
      PCDC_HTTP__LISTEN: 0.0.0.0:9464
      # To write nothing to the source, keep the state in the volume:
      # PCDC_STATE__URL: sqlite:////var/lib/pcdc-async/pcdc.db
    volumes:
      - state:/var/lib/pcdc-async
    ports:
      - 127.0.0.1:9464:9464
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/healthz", timeout=4)
      interval: 30s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped
    # Longer than drain_timeout, plus the time to release leases and stop handlers.
    stop_grace_period: 40s
    # Process 1 ignores SIGTERM until it has set a handler, and only the service sets one.
    init: true
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  state:
