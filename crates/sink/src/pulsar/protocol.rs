//! The commands and fields of Pulsar's protocol that Tailrace uses. The numbers are those of `PulsarApi.proto`.

use prost::{Message, Oneof};

/// A command's type has the number of the field that holds it.
macro_rules! commands {
    ($($number:literal $name:ident($body:ty),)*) => {
        #[derive(Clone, Oneof)]
        pub enum Command {
            $(#[prost(message, tag = $number)] $name($body),)*
        }

        impl Command {
            pub fn to_bytes(&self) -> Vec<u8> {
                let mut bytes = Vec::with_capacity(32);
                let number = match self { $(Self::$name(_) => $number,)* };
                prost::encoding::int32::encode(1, &number, &mut bytes);
                self.encode(&mut bytes);
                bytes
            }
        }
    };
}

commands! {
    2 Connect(Connect),
    3 Connected(Connected),
    4 Subscribe(Subscribe),
    5 Produce(Produce),
    6 Publish(Publish),
    7 Receipt(Receipt),
    8 PublishError(PublishError),
    9 Delivered(Delivered),
    11 Flow(Flow),
    13 Success(Empty),
    14 Failure(Failure),
    15 CloseProducer(Empty),
    16 CloseConsumer(CloseConsumer),
    17 Producing(Producing),
    18 Ping(Empty),
    19 Pong(Empty),
    23 Lookup(Lookup),
    24 Located(Located),
    29 AskLast(AskLast),
    30 Last(Last),
}

/// It has no command if that is one which Tailrace does not know.
#[derive(Clone, Message)]
pub struct Head {
    #[prost(
        oneof = "Command",
        tags = "2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 14, 15, 16, 17, 18, 19, 23, 24, 29, 30"
    )]
    pub command: Option<Command>,
}

#[derive(Clone, Message)]
pub struct Empty {}

#[derive(Clone, Message)]
pub struct Connect {
    #[prost(string, required, tag = 1)]
    pub client_version: String,
    #[prost(bytes = "vec", optional, tag = 3)]
    pub auth_data: Option<Vec<u8>>,
    #[prost(int32, required, tag = 4)]
    pub protocol_version: i32,
    #[prost(string, optional, tag = 5)]
    pub auth_method_name: Option<String>,
    #[prost(string, optional, tag = 6)]
    pub proxy_to_broker_url: Option<String>,
}

#[derive(Clone, Message)]
pub struct Connected {
    #[prost(int32, optional, tag = 3)]
    pub max_message_size: Option<i32>,
}

#[derive(Clone, Message)]
pub struct Subscribe {
    #[prost(string, required, tag = 1)]
    pub topic: String,
    #[prost(string, required, tag = 2)]
    pub subscription: String,
    #[prost(int32, required, tag = 3)]
    pub sub_type: i32,
    #[prost(uint64, required, tag = 4)]
    pub consumer_id: u64,
    #[prost(uint64, required, tag = 5)]
    pub request_id: u64,
    #[prost(bool, required, tag = 8)]
    pub durable: bool,
    #[prost(message, required, tag = 9)]
    pub start_message_id: MessageId,
    #[prost(int32, required, tag = 13)]
    pub initial_position: i32,
    #[prost(bool, required, tag = 15)]
    pub force_topic_creation: bool,
}

#[derive(Clone, Message)]
pub struct Produce {
    #[prost(string, required, tag = 1)]
    pub topic: String,
    #[prost(uint64, required, tag = 2)]
    pub producer_id: u64,
    #[prost(uint64, required, tag = 3)]
    pub request_id: u64,
    #[prost(string, required, tag = 4)]
    pub producer_name: String,
}

#[derive(Clone, Message)]
pub struct Publish {
    #[prost(uint64, required, tag = 1)]
    pub producer_id: u64,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
}

#[derive(Clone, Message)]
pub struct Receipt {
    #[prost(message, optional, tag = 3)]
    pub message_id: Option<MessageId>,
}

#[derive(Clone, Message)]
pub struct PublishError {
    #[prost(uint64, required, tag = 1)]
    pub producer_id: u64,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
    #[prost(int32, required, tag = 3)]
    pub error: i32,
    #[prost(string, required, tag = 4)]
    pub message: String,
}

#[derive(Clone, Message)]
pub struct Delivered {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(message, required, tag = 2)]
    pub message_id: MessageId,
}

#[derive(Clone, Message)]
pub struct Flow {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(uint32, required, tag = 2)]
    pub permits: u32,
}

#[derive(Clone, Message)]
pub struct Failure {
    #[prost(int32, required, tag = 2)]
    pub error: i32,
    #[prost(string, required, tag = 3)]
    pub message: String,
}

#[derive(Clone, Message)]
pub struct CloseConsumer {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(uint64, required, tag = 2)]
    pub request_id: u64,
}

#[derive(Clone, Message)]
pub struct Producing {
    #[prost(int64, optional, tag = 3)]
    pub last_sequence_id: Option<i64>,
}

#[derive(Clone, Message)]
pub struct Lookup {
    #[prost(string, required, tag = 1)]
    pub topic: String,
    #[prost(uint64, required, tag = 2)]
    pub request_id: u64,
    #[prost(bool, required, tag = 3)]
    pub authoritative: bool,
}

#[derive(Clone, Message)]
pub struct Located {
    #[prost(string, optional, tag = 1)]
    pub url: Option<String>,
    #[prost(string, optional, tag = 2)]
    pub tls_url: Option<String>,
    #[prost(int32, optional, tag = 3)]
    pub response: Option<i32>,
    #[prost(bool, optional, tag = 5)]
    pub authoritative: Option<bool>,
    #[prost(int32, optional, tag = 6)]
    pub error: Option<i32>,
    #[prost(string, optional, tag = 7)]
    pub message: Option<String>,
    #[prost(bool, optional, tag = 8)]
    pub through_service_url: Option<bool>,
}

#[derive(Clone, Message)]
pub struct AskLast {
    #[prost(uint64, required, tag = 1)]
    pub consumer_id: u64,
    #[prost(uint64, required, tag = 2)]
    pub request_id: u64,
}

#[derive(Clone, Message)]
pub struct Last {
    #[prost(message, required, tag = 1)]
    pub message_id: MessageId,
    #[prost(message, optional, tag = 3)]
    pub mark_delete_position: Option<MessageId>,
}

/// The protocol has these unsigned, and yet sends -1.
#[derive(Clone, Message)]
pub struct MessageId {
    #[prost(int64, required, tag = 1)]
    pub ledger: i64,
    #[prost(int64, required, tag = 2)]
    pub entry: i64,
    #[prost(int32, optional, tag = 4)]
    pub batch_index: Option<i32>,
}

#[derive(Clone, Message)]
pub struct Property {
    #[prost(string, required, tag = 1)]
    pub key: String,
    #[prost(string, required, tag = 2)]
    pub value: String,
}

#[derive(Clone, Message)]
pub struct Metadata {
    #[prost(string, required, tag = 1)]
    pub producer_name: String,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
    #[prost(uint64, required, tag = 3)]
    pub publish_time: u64,
    #[prost(message, repeated, tag = 4)]
    pub properties: Vec<Property>,
    #[prost(string, optional, tag = 6)]
    pub key: Option<String>,
    #[prost(int32, optional, tag = 8)]
    pub compression: Option<i32>,
    #[prost(uint32, optional, tag = 9)]
    pub uncompressed_size: Option<u32>,
    #[prost(int32, optional, tag = 11)]
    pub messages_in_batch: Option<i32>,
    #[prost(bool, optional, tag = 17)]
    pub is_key_base64: Option<bool>,
}

#[derive(Clone, Message)]
pub struct BatchedMetadata {
    #[prost(string, optional, tag = 2)]
    pub key: Option<String>,
    #[prost(int32, required, tag = 3)]
    pub payload_size: i32,
    #[prost(bool, optional, tag = 4)]
    pub is_compacted_out: Option<bool>,
    #[prost(bool, optional, tag = 6)]
    pub is_key_base64: Option<bool>,
}
