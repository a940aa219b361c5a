<?xml version="1.0" encoding="UTF-8"?>
<!-- Canal's binlog parser, and the code that makes its flat messages. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tailrace</groupId>
  <artifactId>canal-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>com.alibaba.otter</groupId>
      <artifactId>canal.parse</artifactId>
      <version>1.1.7</version>
    </dependency>
    <dependency>
      <groupId>com.alibaba.otter</groupId>
      <artifactId>connector.core</artifactId>
      <version>1.1.7</version>
    </dependency>
  </dependencies>
</project>
