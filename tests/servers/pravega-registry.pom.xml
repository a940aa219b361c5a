<?xml version="1.0" encoding="UTF-8"?>
<!-- Pravega's Schema Registry with its deserializers, and Pravega's Java client. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tailrace</groupId>
  <artifactId>pravega-registry-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.pravega</groupId>
      <artifactId>schemaregistry-server</artifactId>
      <version>0.6.0</version>
      <exclusions>
        <exclusion>
          <groupId>io.pravega</groupId>
          <artifactId>pravega-keycloak-client</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>io.pravega</groupId>
      <artifactId>schemaregistry-serializers</artifactId>
      <version>0.6.0</version>
      <exclusions>
        <exclusion>
          <groupId>io.pravega</groupId>
          <artifactId>pravega-keycloak-client</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
