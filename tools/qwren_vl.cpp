#include "ggml/base/os/output_file.h"
#include "models/media/png.h"
#include "tools/vision/drawing.h"
#include "tools/vision/session.h"

namespace qwren::tools {
namespace {

ExitStatus run_single_request(Session& session) {
  const VisionOptions& options = session.options;
  const Stopwatch since_arrival;
  std::vector<vl::Message> turns;
  turns.push_back(session.read_first_message());
  turns[0].parts.emplace_back(options.read_prompt());
  std::optional<OutputFile> drawing;
  Image image;
  if (options.drawing) {
    check_outputs({session.model.file.get_path(), options.images[0], options.schema_path, options.expected_text_path,
                   options.input.prompt_file},
                  {options.drawing});
    if (turns[0].parts.size() > 2) throw_invalid_input("--draw needs one page; choose it with --pages");
    drawing.emplace(*options.drawing);
    const auto& page = std::get<DocumentPage>(turns[0].parts[0]);
    image = page.render(page.get_size());
  }
  const TextResult result = session.run_request(session.prepare_input(std::move(turns), since_arrival));
  if (drawing) {
    if (result.detections.empty())
      log_message("qwren-vl: the answer has no boxes or points; ask for them as JSON with \"bbox_2d\"");
    draw_detections(result.detections, image);
    drawing->append(encode_png(image));
    drawing->commit();
  }
  return session.get_status();
}

ExitStatus run(int argc, char** argv) {
  VisionOptions options;
  Flags flags(
      "usage: qwren-vl -m MODEL [-i IMAGE]... -p TEXT\n\nAsks Qwen2.5-VL about images, and streams its answer.");
  options.add_to(flags);
  const auto arguments = flags.parse(argc, argv);
  if (!arguments) return exit_success;
  if (!arguments->empty())
    throw_invalid_input("unexpected argument \"", arguments->front(), "\"; images take -i, and text -p");
  options.check_usage();
  Session session(options);
  if (!options.batch.empty()) return run_batch(session);
  if (options.splits_pages()) return run_pages(session);
  if (options.chat) return run_chat(session);
  if (options.chunk) return run_chunks(session);
  return options.every_seconds ? run_video_segments(session) : run_single_request(session);
}

}  // namespace
}  // namespace qwren::tools

int main(int argc, char** argv) {
  return qwren::tools::run_tool("qwren-vl", [&] { return qwren::tools::run(argc, argv); });
}
