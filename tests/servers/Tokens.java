import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/** Takes unsigned JSON Web Tokens, and tokens that have the form of MSK's for the key akid. */
public final class Tokens extends OAuthBearerUnsecuredValidatorCallbackHandler {
  private static final String MSK =
      "https://kafka\\.us-east-1\\.amazonaws\\.com/\\?Action=kafka-cluster%3AConnect&.*"
          + "&X-Amz-Credential=akid%2F\\d{8}%2Fus-east-1%2Fkafka-cluster%2Faws4_request&.*"
          + "&X-Amz-Signature=[0-9a-f]{64}&User-Agent=.+";

  /** The broker calls it by reflection. */
  public Tokens() {}

  @Override
  public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
    if (!(callbacks[0] instanceof OAuthBearerValidatorCallback)) {
      super.handle(callbacks);
      return;
    }
    OAuthBearerValidatorCallback callback = (OAuthBearerValidatorCallback) callbacks[0];
    String token = callback.tokenValue();
    if (token.contains(".")) {
      super.handle(callbacks);
    } else if (new String(Base64.getUrlDecoder().decode(token), StandardCharsets.UTF_8)
        .matches(MSK)) {
      long now = System.currentTimeMillis();
      callback.token(new BasicOAuthBearerToken(token, Set.of(), now + 900_000, "tailrace", now));
    } else {
      callback.error("invalid_token", null, null);
    }
  }
}
