"""Package registries, app stores and model hubs."""

from loopguard.gate.rules.table import hold, let

RULES = [
    let("""
        cargo publish -n
        semantic-release -d|--print
        semantic-release version --no-push
        release-it -d|--changelog|--release-version
        np --preview|--no-publish
        goreleaser --snapshot|--skip=*publish*|--skip-publish
        gradle|gradlew -m|-x=*publish*
        gradle|gradlew help|tasks
        mvn|mvnw -Dmaven.deploy.skip|-DaltDeploymentRepository=*file:*
        mix hex.publish -n
    """),
    hold(
        "publishes to a registry, or changes what is published there",
        """
        npm|pnpm dist-tag|dist-tags|owner|org|team|hook add|rm|remove|set|create|destroy
        npm|pnpm access set|grant|revoke|public|restricted
        npm token revoke
        yarn npm publish
        yarn tag|owner add|remove
        yarn npm tag add|remove
        yarn workspaces foreach ... publish
        lerna version !--no-push
        nx release !--skip-publish .
        nx release publish
        semantic-release|release-it|np .
        semantic-release version
        np|release-it major|minor|patch|pre*|*.*.*
        twine register
        setup.py ... upload|register|upload_docs|publish
        devpi|anaconda remove
        cargo release --execute|-x
        cargo owner --add|-a|--remove|-r
        cargo workspaces|ws publish
        gem owner --add|-a|--remove|-r
        rake release|release:*
        mvn|mvnw ... deploy|deploy:*|release:perform|release:prepare|*:deploy|*staging:release|jib:build
        gradle|gradlew ... publish|*:publish|publishPlugins|uploadArchives|*artifactoryPublish|jib|*:jib|release
        gradle|gradlew ... *publish*Repository|*publish*Central*|*publishToSonatype|*closeAndRelease*|publish*Bundle
        sbt|mill ... publish|publishSigned|*.publish|*/publish|sonatype*Release|ci-release|release
        dotnet nuget push|delete
        nuget|choco delete
        dart|flutter pub publish
        pod trunk push|delete|deprecate
        pod repo push
        swift package-registry publish
        mix hex.publish|hex.retire
        rebar3 hex publish
        dput
        web-ext sign
        goreleaser .
        goreleaser|jreleaser|release-plz|lein|snapcraft release
        ansible-galaxy role import
        brew bump-formula-pr|bump-cask-pr
        jf|jfrog rt u
        huggingface-cli|hf repo|repo-files create|delete
        kaggle * submit|create|version|push
        eas update
        fastlane ... deliver|pilot|supply|release|beta|deploy|upload_to_*
        xcrun altool --upload-app
        """,
    ),
]
