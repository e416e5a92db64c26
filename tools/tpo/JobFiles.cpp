#include "JobFiles.h"

#include "support/Files.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace cl = llvm::cl;
namespace fs = llvm::sys::fs;

namespace tpo {

void JobFiles::add(const TextOption &path, llvm::function_ref<std::string()> make) {
  if (!isGiven(path))
    return;
  inputs.protectInputs(path);
  llvm::SmallString<128> whole(path.getValue());
  const bool isFound = !fs::make_absolute(whole);
  llvm::sys::path::remove_dots(whole);
  if (!isFound || fs::is_directory(whole) || !fs::is_directory(llvm::sys::path::parent_path(whole)))
    refuse("--", path.ArgStr.str(), " cannot be '", path.getValue(),
           "'; give the path of a file, in a folder that exists");
  if (llvm::is_contained(llvm::make_first_range(files), whole))
    refuse("two outputs are both '", path.getValue(), "'; give each its own path");
  files.emplace_back(whole, make());
}

void JobFiles::write() const {
  for (const auto &[path, contents] : files)
    writeFileAtomically(path, contents);
}

MegatronOutputs::MegatronOutputs(cl::SubCommand &command)
    : flagsPath("emit-megatron", cl::sub(command), cl::value_desc("FILE"),
                cl::desc("Write the layout as Megatron flags")),
      configPath("overlap-cfg", cl::sub(command), cl::value_desc("FILE"),
                 cl::desc("Write a tp_comm_overlap_cfg file for the layout")) {}

void MegatronOutputs::addTo(JobFiles &files, advisor::JobRequest &request,
                            const advisor::Recipe &recipe) const {
  const advisor::Job &job = request.job;
  if (!flagsPath.empty())
    llvm::append_range(request.notes, listMegatronDifferences(job, recipe, configPath.getValue()));
  files.add(flagsPath, [&] { return writeMegatronFlags(job, recipe, configPath.getValue()); });
  files.add(configPath, [&] { return writeOverlapConfig(job, recipe); });
}

} // namespace tpo
