<?xml version="1.0" encoding="UTF-8"?>
<!-- Pravega's standalone server. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tailrace</groupId>
  <artifactId>pravega-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.pravega</groupId>
      <artifactId>pravega-standalone</artifactId>
      <version>0.13.0</version>
      <!-- Storage that it does not use in memory, whose libraries are older than its own. -->
      <exclusions>
        <exclusion>
          <groupId>io.pravega</groupId>
          <artifactId>pravega-bindings</artifactId>
        </exclusion>
        <exclusion>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
