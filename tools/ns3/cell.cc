// One Wi-Fi cell in ns-3, driven line by line. cell.py builds it, and is its only client.
//
// Settings are arguments (see Settings). Commands come on stdin, with times in ns from the end of `start`:
//   stream DOWNLINK PRIORITY DEPTH KEEP_NEWEST TIMEOUT   declares the next stream
//   move ROBOT X Y Z                                     robot -1 is the access point
//   start                                                associates, and makes the block ack agreements
//   send TIME ID STREAM ROBOT BYTES AGE                  AGE is how much of its timeout has passed
//   run TIME WATCH                                       also stops once stream WATCH delivers a message
// `run` prints "ID FATE TIME" for each message that met its fate, and then "now TIME".

#include "ns3/boolean.h"
#include "ns3/command-line.h"
#include "ns3/config.h"
#include "ns3/constant-position-mobility-model.h"
#include "ns3/double.h"
#include "ns3/inet-socket-address.h"
#include "ns3/internet-stack-helper.h"
#include "ns3/ipv4-address-helper.h"
#include "ns3/ipv4-static-routing-helper.h"
#include "ns3/neighbor-cache-helper.h"
#include "ns3/qos-txop.h"
#include "ns3/rng-seed-manager.h"
#include "ns3/simulator.h"
#include "ns3/socket.h"
#include "ns3/sta-wifi-mac.h"
#include "ns3/string.h"
#include "ns3/traffic-control-helper.h"
#include "ns3/udp-socket-factory.h"
#include "ns3/uinteger.h"
#include "ns3/wifi-mac-queue.h"
#include "ns3/wifi-net-device.h"
#include "ns3/wifi-psdu.h"
#include "ns3/yans-wifi-helper.h"

#include <fstream>
#include <iostream>
#include <list>
#include <unordered_map>

using namespace ns3;

constexpr uint32_t PACKET_BYTES = 1400;
constexpr uint16_t PORT = 5000;
constexpr uint8_t TYPE_OF_SERVICE[] = {0xc0, 0xa0, 0x00, 0x20};  // by priority
constexpr AcIndex CLASSES[] = {AC_VO, AC_VI, AC_BE, AC_BK};

struct Settings {
  uint32_t robots = 1, seed = 1, bandwidth_mhz = 20, spatial_streams = 1;
  std::string standard = "ax";
  int mcs = -1;  // negative: the best rate for the last SNR that was heard
  bool rts = false;
  int64_t step_ns = 10000000;  // the control step
  std::string frames;  // a file that gets a line for each transmission
};

enum Fate { DELIVERED, REFUSED, EXPIRED, LOST, REPLACED };

struct Message {
  int64_t id;
  uint32_t stream, robot, missing;  // packets that have yet to arrive
  std::vector<Ptr<const WifiMpdu>> mpdus;
  EventId expiry;
};

// As in fleetnet, a message keeps its place to the end of the control step in which it ends.
struct Backlog {
  std::list<Message> messages;  // oldest first
  int64_t step = 0;
  uint32_t ended = 0;  // in that step

  uint32_t& EndedIn(int64_t now) {
    if (now > step) step = now, ended = 0;
    return ended;
  }
};

struct Stream {
  bool downlink, keep_newest;
  uint32_t priority, depth;
  int64_t timeout_ns;
  std::vector<Backlog> backlogs;  // for each robot
};

class Cell {
 public:
  explicit Cell(const Settings& settings) : settings_(settings) {
    RngSeedManager::SetRun(settings.seed);
    nodes_.Create(settings.robots + 1);  // the access point comes first
    for (uint32_t node = 0; node <= settings.robots; node++) {
      nodes_.Get(node)->AggregateObject(CreateObject<ConstantPositionMobilityModel>());
    }
    InstallWifi();
    InstallUdp();
  }

  void Declare(Stream stream) {
    stream.backlogs.resize(settings_.robots);
    streams_.push_back(stream);
  }

  void Move(int robot, Vector place) { nodes_.Get(robot + 1)->GetObject<MobilityModel>()->SetPosition(place); }

  // Leaves a cell that has been up for a while: nothing but beacons is then sent unasked.
  void Start() {
    for (uint32_t robot = 0; robot < settings_.robots; robot++) {
      while (!DynamicCast<StaWifiMac>(Mac(robot + 1))->IsAssociated()) {
        NS_ABORT_MSG_IF(Simulator::Now() > Seconds(20), "robot " << robot << " cannot associate");
        Wait(MilliSeconds(50));
      }
    }
    NeighborCacheHelper().PopulateNeighborCache();  // only now, as associating empties the caches
    for (const Stream& stream : streams_) {
      for (uint32_t robot = 0; robot < settings_.robots; robot++) {
        for (int packet = 0; packet < 2; packet++) Transmit(stream, robot, Create<Packet>(1));
        Wait(MilliSeconds(4));
      }
    }
    Wait(MilliSeconds(20));
    SetLifetimes();
    origin_ = Simulator::Now();
    if (!settings_.frames.empty()) LogFrames();
  }

  void Send(int64_t at_ns, int64_t id, uint32_t stream, uint32_t robot, uint32_t bytes, int64_t age_ns) {
    Simulator::Schedule(NanoSeconds(at_ns - Now()), [=, this] { Admit(id, stream, robot, bytes, age_ns); });
  }

  void Run(int64_t until_ns, int watched) {
    watched_ = watched;
    Wait(NanoSeconds(until_ns - Now()));
    std::cout << "now " << Now() << std::endl;
  }

 private:
  using Place = std::list<Message>::iterator;

  int64_t Now() const { return (Simulator::Now() - origin_).GetNanoSeconds(); }

  Ptr<WifiMac> Mac(uint32_t node) const { return DynamicCast<WifiNetDevice>(devices_.Get(node))->GetMac(); }

  Ptr<WifiMacQueue> Waiting(const Stream& stream, uint32_t robot) const {
    return Mac(stream.downlink ? 0 : robot + 1)->GetTxopQueue(CLASSES[stream.priority]);
  }

  static void Wait(Time time) {
    EventId stop = Simulator::Stop(time);
    Simulator::Run();
    stop.Cancel();
  }

  void InstallWifi() {
    // A stream's depth and timeout bound the queues, in place of the MAC's own limits.
    Config::SetDefault("ns3::WifiMacQueue::MaxSize", StringValue("1000000p"));
    if (settings_.rts) Config::SetDefault("ns3::WifiRemoteStationManager::RtsCtsThreshold", UintegerValue(0));

    bool ax = settings_.standard == "ax";
    WifiHelper wifi;
    wifi.SetStandard(ax ? WIFI_STANDARD_80211ax : WIFI_STANDARD_80211ac);
    if (ax) wifi.ConfigHeOptions("GuardInterval", TimeValue(NanoSeconds(800)));
    if (settings_.mcs < 0) {
      wifi.SetRemoteStationManager("ns3::IdealWifiManager");
    } else {
      StringValue data((ax ? "HeMcs" : "VhtMcs") + std::to_string(settings_.mcs));
      wifi.SetRemoteStationManager("ns3::ConstantRateWifiManager", "DataMode", data, "ControlMode",
                                   StringValue("OfdmRate24Mbps"));
    }
    YansWifiPhyHelper phy;
    phy.SetChannel(YansWifiChannelHelper::Default().Create());
    phy.Set("ChannelSettings", StringValue("{0, " + std::to_string(settings_.bandwidth_mhz) + ", BAND_5GHZ, 0}"));
    for (auto name : {"Antennas", "MaxSupportedTxSpatialStreams", "MaxSupportedRxSpatialStreams"}) {
      phy.Set(name, UintegerValue(settings_.spatial_streams));
    }
    WifiMacHelper mac;
    mac.SetType("ns3::ApWifiMac");
    devices_.Add(wifi.Install(phy, mac, nodes_.Get(0)));
    mac.SetType("ns3::StaWifiMac", "MaxMissedBeacons", UintegerValue(1000000));  // there is nowhere to roam to
    for (uint32_t node = 1; node < nodes_.GetN(); node++) devices_.Add(wifi.Install(phy, mac, nodes_.Get(node)));

    for (uint32_t node = 0; node < nodes_.GetN(); node++) {
      Mac(node)->TraceConnectWithoutContext("DroppedMpdu", MakeCallback(&Cell::Dropped, this));
      for (AcIndex ac : CLASSES) {
        Mac(node)->GetTxopQueue(ac)->TraceConnectWithoutContext("Enqueue", MakeCallback(&Cell::Queued, this));
      }
    }
  }

  // The MAC keeps a packet for the longest timeout of the streams that share its queue.
  void SetLifetimes() {
    int64_t longest_ns[2][4] = {};
    for (const Stream& stream : streams_) {
      int64_t& lifetime_ns = longest_ns[stream.downlink][stream.priority];
      lifetime_ns = std::max(lifetime_ns, stream.timeout_ns);
      for (uint32_t robot = 0; robot < settings_.robots; robot++) {
        Waiting(stream, robot)->SetMaxDelay(NanoSeconds(lifetime_ns));
      }
    }
  }

  void InstallUdp() {
    InternetStackHelper internet;
    internet.SetIpv6StackInstall(false);
    internet.SetRoutingHelper(Ipv4StaticRoutingHelper());
    internet.Install(nodes_);
    addresses_ = Ipv4AddressHelper("10.0.0.0", "255.255.0.0").Assign(devices_);
    TrafficControlHelper().Uninstall(devices_);  // packets go straight to the MAC's queues
    for (uint32_t node = 0; node < nodes_.GetN(); node++) {
      Ptr<Socket> socket = Socket::CreateSocket(nodes_.Get(node), UdpSocketFactory::GetTypeId());
      socket->Bind(InetSocketAddress(Ipv4Address::GetAny(), PORT));
      socket->SetRecvCallback(MakeCallback(&Cell::Received, this));
      sockets_.push_back(socket);
    }
  }

  void Transmit(const Stream& stream, uint32_t robot, Ptr<Packet> packet) {
    Ptr<Socket> socket = sockets_[stream.downlink ? 0 : robot + 1];
    socket->SetIpTos(TYPE_OF_SERVICE[stream.priority]);
    socket->SendTo(packet, 0, InetSocketAddress(addresses_.GetAddress(stream.downlink ? robot + 1 : 0), PORT));
  }

  void Admit(int64_t id, uint32_t index, uint32_t robot, uint32_t bytes, int64_t age_ns) {
    Stream& stream = streams_[index];
    auto& queue = stream.backlogs[robot].messages;
    if (stream.keep_newest && !queue.empty() && !queue.back().mpdus.front()->HasSeqNoAssigned()) {
      End(std::prev(queue.end()), REPLACED);
    }
    uint32_t ended = stream.backlogs[robot].EndedIn(Now() / settings_.step_ns);
    if (queue.size() + ended >= stream.depth) return Report(id, REFUSED);
    Place message = queue.insert(queue.end(), {id, index, robot, (bytes + PACKET_BYTES - 1) / PACKET_BYTES});
    Time life = NanoSeconds(std::max<int64_t>(stream.timeout_ns - age_ns, 1));
    message->expiry = Simulator::Schedule(life, [=, this] { End(message, EXPIRED); });
    for (uint32_t sent = 0; sent < bytes; sent += PACKET_BYTES) {
      Ptr<Packet> packet = Create<Packet>(std::min(PACKET_BYTES, bytes - sent));
      awaited_[packet->GetUid()] = message;
      Transmit(stream, robot, packet);
    }
  }

  void Queued(Ptr<const WifiMpdu> mpdu) {
    auto found = awaited_.find(mpdu->GetPacket()->GetUid());
    if (found != awaited_.end()) found->second->mpdus.push_back(mpdu);
  }

  void Received(Ptr<Socket> socket) {
    while (Ptr<Packet> packet = socket->Recv()) {
      auto found = awaited_.extract(packet->GetUid());
      if (found && --found.mapped()->missing == 0) {
        if (int(found.mapped()->stream) == watched_) Simulator::Stop();
        End(found.mapped(), DELIVERED);
      }
    }
  }

  // The MAC is busy with its queue here, so the message ends in an event of its own.
  void Dropped(WifiMacDropReason, Ptr<const WifiMpdu> mpdu) {
    Simulator::ScheduleNow([this, uid = mpdu->GetPacket()->GetUid()] {
      if (auto found = awaited_.extract(uid)) End(found.mapped(), LOST);
    });
  }

  // Packets that have no sequence number yet are withdrawn. The MAC drops the others by their age.
  void End(Place message, Fate fate) {
    Stream& stream = streams_[message->stream];
    for (const auto& mpdu : message->mpdus) {
      awaited_.erase(mpdu->GetPacket()->GetUid());
      if (mpdu->IsQueued() && !mpdu->HasSeqNoAssigned()) Waiting(stream, message->robot)->DequeueIfQueued({mpdu});
    }
    Simulator::Cancel(message->expiry);
    Report(message->id, fate);
    Backlog& backlog = stream.backlogs[message->robot];
    if (fate != REPLACED) backlog.EndedIn((Now() - 1) / settings_.step_ns)++;
    backlog.messages.erase(message);
  }

  void Report(int64_t id, Fate fate) const { std::cout << id << ' ' << fate << ' ' << Now() << '\n'; }

  void LogFrames() {
    frames_.open(settings_.frames);
    frames_ << "start_ns,duration_ns,node,type,mpdus,bytes,retry,mode\n";
    for (uint32_t node = 0; node < nodes_.GetN(); node++) {
      Mac(node)->GetWifiPhy()->TraceConnectWithoutContext("PhyTxPsduBegin", MakeCallback(&Cell::Sent, this, node));
    }
  }

  void Sent(uint32_t node, WifiConstPsduMap psdus, WifiTxVector vector, double) {
    Ptr<const WifiPsdu> psdu = psdus.begin()->second;
    frames_ << Now() << ',' << WifiPhy::CalculateTxDuration(psdus, vector, WIFI_PHY_BAND_5GHZ).GetNanoSeconds()
            << ',' << int(node) - 1 << ',' << psdu->GetHeader(0).GetTypeString() << ',' << psdu->GetNMpdus() << ','
            << psdu->GetSize() << ',' << psdu->GetHeader(0).IsRetry() << ',' << vector.GetMode() << '\n';
  }

  Settings settings_;
  NodeContainer nodes_;
  NetDeviceContainer devices_;
  Ipv4InterfaceContainer addresses_;
  std::vector<Ptr<Socket>> sockets_;
  std::vector<Stream> streams_;
  std::unordered_map<uint64_t, Place> awaited_;  // by packet
  std::ofstream frames_;
  Time origin_;
  int watched_ = -1;
};

template <typename T = int64_t>
T Read() {
  T value;
  NS_ABORT_MSG_UNLESS(std::cin >> value, "a command lacks a number");
  return value;
}

int main(int argc, char* argv[]) {
  Settings settings;
  CommandLine arguments;
  arguments.AddValue("robots", "", settings.robots);
  arguments.AddValue("seed", "", settings.seed);
  arguments.AddValue("standard", "ac or ax", settings.standard);
  arguments.AddValue("bandwidth_mhz", "", settings.bandwidth_mhz);
  arguments.AddValue("spatial_streams", "", settings.spatial_streams);
  arguments.AddValue("mcs", "-1 adapts the rate", settings.mcs);
  arguments.AddValue("rts", "", settings.rts);
  arguments.AddValue("step_ns", "", settings.step_ns);
  arguments.AddValue("frames", "a CSV file to log transmissions to", settings.frames);
  arguments.Parse(argc, argv);

  std::ios::sync_with_stdio(false);
  Cell cell(settings);
  for (std::string command; std::cin >> command;) {
    if (command == "stream") {
      Stream stream;
      std::cin >> stream.downlink >> stream.priority >> stream.depth >> stream.keep_newest >> stream.timeout_ns;
      cell.Declare(stream);
    } else if (command == "move") {
      int robot = Read();
      cell.Move(robot, Vector{Read<double>(), Read<double>(), Read<double>()});
    } else if (command == "start") {
      cell.Start();
    } else if (command == "send") {
      int64_t at_ns = Read(), id = Read(), stream = Read(), robot = Read(), bytes = Read();
      cell.Send(at_ns, id, stream, robot, bytes, Read());
    } else if (command == "run") {
      int64_t until_ns = Read();
      cell.Run(until_ns, Read());
    } else {
      NS_ABORT_MSG("unknown command " << command);
    }
  }
  Simulator::Destroy();
}
