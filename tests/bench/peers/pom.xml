<?xml version="1.0" encoding="UTF-8"?>
<!-- The programs that the benchmark compares the connector with. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId>
  <artifactId>peers</artifactId>
  <version>1</version>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <camel.version>4.22.3</camel.version>
    <!-- The scripts move this out of the source tree. -->
    <output>${project.basedir}/target</output>
  </properties>

  <!-- Each peer has a profile, so that it runs with the Kafka client that its makers chose. -->
  <profiles>
    <profile>
      <id>connect</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-runtime</artifactId>
          <version>4.4.0</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-api</artifactId>
          <version>4.4.0</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>camel</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.camel</groupId>
          <artifactId>camel-main</artifactId>
          <version>${camel.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.camel</groupId>
          <artifactId>camel-core</artifactId>
          <version>${camel.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.camel</groupId>
          <artifactId>camel-kafka</artifactId>
          <version>${camel.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.camel</groupId>
          <artifactId>camel-http</artifactId>
          <version>${camel.version}</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>parallel-consumer</id>
      <dependencies>
        <dependency>
          <groupId>io.confluent.parallelconsumer</groupId>
          <artifactId>parallel-consumer-core</artifactId>
          <version>0.5.3.3</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${output}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <configLocation>${project.basedir}/checkstyle.xml</configLocation>
          <!-- Every Java file under tests/, and not only the peers. -->
          <sourceDirectories>
            <sourceDirectory>${project.basedir}/../..</sourceDirectory>
          </sourceDirectories>
          <excludes>**/target/**</excludes>
          <consoleOutput>true</consoleOutput>
        </configuration>
        <dependencies>
          <dependency>
            <groupId>com.puppycrawl.tools</groupId>
            <artifactId>checkstyle</artifactId>
            <version>10.26.1</version>
          </dependency>
        </dependencies>
      </plugin>
    </plugins>
  </build>
</project>
